//! Everything that keeps a file from loading, in one message.

use std::fmt::Display;

use super::node::{name_of, operator_of};
use super::{proto, quoted};
use crate::container::Parsed;

/// A longer list would help nobody.
const MOST_LISTED: usize = 20;

#[derive(Default)]
pub struct Obstacles(Vec<Obstacle>);

/// The nodes of one operator that are refused for one cause.
struct Obstacle {
    operator: String,
    cause: String,
    first: String,
    count: usize,
}

impl Obstacles {
    pub fn add(&mut self, node: &proto::Node, cause: &dyn Display) {
        let operator = operator_of(node);
        let cause = cause.to_string();
        let listed = self.0.len();
        match self.0.iter_mut().find(|it| it.operator == operator && it.cause == cause) {
            Some(known) => known.count += 1,
            None if listed > MOST_LISTED => {}
            None => {
                self.0.push(Obstacle { operator, cause, first: quoted(name_of(node)), count: 1 })
            }
        }
    }

    pub fn refuse(self) -> Parsed<()> {
        let describe = |Obstacle { operator, cause, first, count }: &Obstacle| match count - 1 {
            0 => format!("{operator} node {first}: {cause}"),
            others => format!("{operator} node {first} and {others} more: {cause}"),
        };
        let mut parts: Vec<_> = self.0.iter().take(MOST_LISTED).map(describe).collect();
        parts.extend((self.0.len() > MOST_LISTED).then(|| "and others".into()));
        require!(parts.is_empty(), "{}", parts.join("; "));
        Ok(())
    }
}
