//! Orders a server's copies so that one with less data never runs at the same time as one with more.
//!
//! If they ran together, the copy with more data could signal it to the other through CPU load.

use std::collections::BTreeSet;

use crate::{Policy, Sink, Source};

/// What a pool's copies may not learn. The default is the rank of a copy that has everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rank {
    withheld: BTreeSet<Withheld>,
    /// Set if another pool's view is neither narrower nor wider. Neither may then wait for the other, so each has a fixed
    /// share of the time.
    pub slot: Option<Slot>,
}

/// The `index`th of every `of` periods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    pub index: u32,
    pub of: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Withheld {
    /// An argument that no sink names.
    OtherArguments,
    Source(Source),
    /// What only this sink's own copies hold: its volumes, its `Plain` secrets and what it says over TCP.
    Own(String),
}

impl Rank {
    /// Whether some copy may know what this one may not.
    pub fn is_narrow(&self) -> bool {
        !self.withheld.is_empty()
    }

    pub fn is_narrower_than(&self, other: &Self) -> bool {
        self.withheld.len() > other.withheld.len() && self.withheld.is_superset(&other.withheld)
    }

    /// Whether `other` must be frozen while this runs. Of any two different views, one goes before the other.
    pub fn goes_before(&self, other: &Self) -> bool {
        (self.withheld.len(), &self.withheld) > (other.withheld.len(), &other.withheld)
    }

    fn is_comparable(&self, other: &Self) -> bool {
        self.withheld.is_subset(&other.withheld) || self.withheld.is_superset(&other.withheld)
    }
}

impl Policy {
    /// The rank of a sink's pool, or of the one with no sink. It depends on the spec alone.
    pub fn rank(&self, pool: &str) -> Rank {
        let pools = self.sinks.iter().map(Some).chain([None]);
        let ranks: Vec<_> = pools.map(|sink| Rank { withheld: self.withheld(sink), slot: None }).collect();
        let own = self.sinks.iter().position(|sink| sink.name == pool).unwrap_or(self.sinks.len());
        // Each pool takes the first slot in which it is comparable to all others.
        let (mut slots, mut index) = (Vec::<Vec<&Rank>>::new(), None);
        let has_rival = |rank: &Rank| ranks.iter().any(|other| !rank.is_comparable(other));
        for (number, rank) in ranks.iter().enumerate().filter(|(_, rank)| has_rival(rank)) {
            let fits = slots.iter().position(|others| others.iter().all(|other| rank.is_comparable(other)));
            let slot = fits.unwrap_or(slots.len());
            slots.resize_with(slots.len().max(slot + 1), Vec::new);
            slots[slot].push(rank);
            index = index.or((number == own).then_some(slot as u32));
        }
        Rank { slot: index.map(|index| Slot { index, of: slots.len() as u32 }), ..ranks[own].clone() }
    }

    fn withheld(&self, sink: Option<&Sink>) -> BTreeSet<Withheld> {
        let named = self.sinks.iter().flat_map(|sink| &sink.receives.sources);
        let sources = (named.filter(|source| matches!(source, Source::Argument(_))).cloned())
            .chain(self.files.iter().map(|file| file.source()))
            .chain((!self.input.is_empty()).then_some(Source::Input))
            .chain(self.sinks.iter().filter(|sink| !sink.one_way).map(Sink::source));
        let withheld =
            sources.filter(|source| sink.is_some_and(|sink| !sink.receives.has(source))).map(Withheld::Source);
        let is_others =
            |other: &&Sink| other.unreplayable().is_some() && sink.is_none_or(|sink| sink.name != other.name);
        let others = self.sinks.iter().filter(is_others).map(|other| Withheld::Own(other.name.clone()));
        withheld
            .chain(others)
            .chain(sink.filter(|sink| !sink.receives.all_arguments).map(|_| Withheld::OtherArguments))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Receives, SinkVolume};

    fn sink(name: &str, receives: &[&str]) -> Sink {
        let sources = receives.iter().filter_map(|source| source.parse().ok()).chain([Source::Sink(name.into())]);
        let receives = Receives { all_arguments: receives.contains(&"arguments"), sources: sources.collect() };
        Sink { name: name.into(), receives, ..Sink::default() }
    }

    #[test]
    fn a_server_with_one_view_has_no_narrow_pool() {
        let policy = Policy { sinks: vec![sink("api", &["arguments"])], ..Policy::default() };
        assert_eq!([policy.rank("api"), policy.rank("")], [Rank::default(), Rank::default()]);
    }

    #[test]
    fn narrower_views_go_first_and_views_that_are_not_comparable_get_different_slots() {
        let sinks = vec![
            sink("source", &["arguments/id"]),
            sink("other", &["arguments"]),
            sink("target", &["arguments", "sinks/source"]),
            Sink { one_way: true, ..sink("stats", &[]) },
        ];
        let policy = Policy { sinks, ..Policy::default() };
        let ranks = ["source", "other", "target", "stats", ""].map(|pool| policy.rank(pool));
        let [source, other, target, stats, none] = &ranks;
        assert!(stats.is_narrower_than(source) && source.is_narrower_than(target) && target.is_narrower_than(none));
        assert!(!source.is_narrower_than(other) && !other.is_narrower_than(target));
        let slots = ranks.each_ref().map(|rank| rank.slot.map(|slot| (slot.index, slot.of)));
        assert_eq!(slots, [Some((0, 2)), Some((1, 2)), Some((0, 2)), None, None]);
        for (one, another) in ranks.iter().flat_map(|one| ranks.iter().map(move |another| (one, another))) {
            assert_eq!(one.goes_before(another) || another.goes_before(one), one != another);
            assert!(!one.is_narrower_than(another) || one.goes_before(another));
        }
    }

    #[test]
    fn a_sink_that_receives_everything_still_lacks_anothers_volume() {
        let volume =
            SinkVolume { mount_path: "/state".into(), claim: "state".into(), sub_path: None, read_only: false };
        let store = Sink { volumes: vec![volume], ..sink("store", &["arguments", "sinks/api"]) };
        let policy = Policy { sinks: vec![store, sink("api", &["arguments", "sinks/store"])], ..Policy::default() };
        assert!(policy.rank("api").is_narrower_than(&policy.rank("store")) && !policy.rank("store").is_narrow());
    }
}
