//! Searching for adversarial images. An attack never grades itself.

mod attacker;
mod lbfgs;
mod margin;
mod pgd;
mod recipe;
mod region;
mod round;
mod rounding;
mod rows;
mod scored;
mod search;
mod target;

pub(crate) use attacker::craft_at;
pub use attacker::{Crafted, craft};
pub use lbfgs::{Accomplice, Goal, Lbfgs};
pub use pgd::Pgd;
pub(crate) use pgd::PgdAttack;
pub use recipe::Recipe;
pub use region::Region;
pub use search::{Attack, Effort, Search};
pub use target::Target;

pub use crate::model::Norm;
