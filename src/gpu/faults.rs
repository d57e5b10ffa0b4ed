//! Faults of other people's drivers, which the tests make this one have. Outside the tests, none
//! ever strikes.

/// Something that a driver does wrong without reporting it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// A submission's commands don't run.
    LostCommands,
    /// The uploads before a submission don't arrive.
    LostUploads,
    /// Timestamps read zero.
    ZeroTimestamps,
    /// A shader compiles to one that writes nothing.
    Miscompiled,
}

#[derive(Default)]
pub(super) struct Faults {
    /// Each fault, with the chances at which it strikes and the number of chances so far.
    #[cfg(test)]
    planned: std::sync::Mutex<Vec<(Fault, std::ops::Range<usize>, usize)>>,
    /// The most bytes that one allocation may have.
    #[cfg(test)]
    room: std::sync::OnceLock<usize>,
}

#[cfg(not(test))]
impl Faults {
    pub fn strikes(&self, _: Fault) -> bool {
        false
    }

    pub fn are_planned(&self) -> bool {
        false
    }

    pub fn refuses(&self, _: usize) -> bool {
        false
    }
}

#[cfg(test)]
impl Faults {
    pub fn strikes(&self, fault: Fault) -> bool {
        let mut planned = self.planned.lock().unwrap();
        planned.iter_mut().find(|it| it.0 == fault).is_some_and(|(_, due, chances)| {
            *chances += 1;
            due.contains(&(*chances - 1))
        })
    }

    pub fn are_planned(&self) -> bool {
        !self.planned.lock().unwrap().is_empty()
    }

    /// Whether an allocation of this size fails.
    pub fn refuses(&self, bytes: usize) -> bool {
        self.room.get().is_some_and(|&room| bytes > room)
    }
}

#[cfg(test)]
impl super::Gpu {
    /// A new device on which `fault` strikes at these of its chances, counted from 0.
    pub(crate) fn with_fault(fault: Fault, due: std::ops::Range<usize>) -> crate::Result<Self> {
        let gpu = Self::new()?;
        gpu.faults.planned.lock().unwrap().push((fault, due, 0));
        Ok(gpu)
    }

    /// A new device that runs out of memory at any allocation above this size.
    pub(crate) fn with_room_for(bytes: usize) -> crate::Result<Self> {
        Self::new().inspect(|gpu| _ = gpu.faults.room.set(bytes))
    }

    /// How many chances its fault has had.
    pub(crate) fn fault_chances(&self) -> usize {
        self.faults.planned.lock().unwrap()[0].2
    }

    pub(crate) fn lose_the_device(&self) {
        self.device().unwrap().destroy();
    }
}
