//! Which ACLs the target is to have, and what that takes. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::super::super::cluster::{Acl, Operation, Resource, Rule};

/// The ACLs that the source has called for and the target has had, each with whether this pipeline has made it.
pub(super) type Ledger = BTreeMap<Acl, bool>;

/// A resource, and its names in the source and in the target.
pub(super) type Copied = (Resource, String, String);

/// Each is for one name, since a prefix would reach other topics of the target's.
pub(super) fn wanted(rules: &[Rule], copied: &[Copied], copies_writing: bool) -> BTreeSet<Acl> {
    let mut wanted = BTreeSet::new();
    for (resource, source, target) in copied {
        let reading: &[Operation] = match resource {
            Resource::Topic => &[Operation::READ, Operation::DESCRIBE, Operation::DESCRIBE_CONFIGS],
            Resource::Group => &[Operation::READ, Operation::DESCRIBE],
        };
        for Rule { acl, .. } in rules.iter().filter(|rule| rule.covers(*resource, source)) {
            let operations = if copies_writing { std::slice::from_ref(&acl.operation) } else { reading };
            let operations = operations.iter().filter(|it| [**it, Operation::ALL].contains(&acl.operation));
            wanted.extend(operations.map(|operation| Acl {
                name: target.clone(),
                operation: *operation,
                ..acl.clone()
            }));
        }
    }
    wanted
}

/// Those on what is no longer copied. Its records are still there, and the source has not lifted them.
pub(super) fn lasting_denials(ledger: &Ledger, copied: &[Copied]) -> Vec<Acl> {
    let names = BTreeSet::from_iter(copied.iter().map(|(resource, _, target)| (*resource, target)));
    let is_left_behind = |acl: &&Acl| !acl.allows && !names.contains(&(acl.resource, &acl.name));
    ledger.iter().filter(|(_, is_own)| **is_own).map(|(acl, _)| acl).filter(is_left_behind).cloned().collect()
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    /// To enter in the ledger first, so that a crash leaves no ACL that nobody answers for.
    pub(super) noted: Ledger,
    /// Denials first.
    pub(super) created: Vec<Acl>,
    /// Denials last.
    pub(super) deleted: Vec<Acl>,
    pub(super) forgotten: Vec<Acl>,
}

/// In a two-way mirror, one that a person has made on both sides and deleted on one is not put back: either may be the one in use.
pub(super) fn plan(wanted: &BTreeSet<Acl>, present: &BTreeSet<Acl>, ledger: &Ledger, is_two_way: bool) -> Plan {
    let mut plan = Plan::default();
    for acl in wanted {
        let is_created = !present.contains(acl) && (!is_two_way || ledger.get(acl) != Some(&false));
        let is_own = is_created || ledger.get(acl) == Some(&true);
        plan.noted.extend((ledger.get(acl) != Some(&is_own)).then(|| (acl.clone(), is_own)));
        plan.created.extend(is_created.then(|| acl.clone()));
    }
    for (acl, is_own) in ledger.iter().rev().filter(|(acl, _)| !wanted.contains(acl)) {
        plan.deleted.extend(is_own.then(|| acl.clone()));
        plan.forgotten.push(acl.clone());
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITE: Operation = Operation(4);

    fn acl(name: &str, operation: Operation) -> Acl {
        Acl {
            allows: true,
            resource: Resource::Topic,
            name: name.into(),
            principal: "User:a".into(),
            host: "*".into(),
            operation,
        }
    }

    #[test]
    fn every_rule_that_covers_a_topic_is_copied_for_its_target_alone_and_by_default_only_for_reading() {
        let copied = [(Resource::Topic, "orders".to_owned(), "dr.orders".to_owned())];
        let of = |name: &str, is_prefix: bool, operation: Operation, copies_writing: bool| {
            let wanted = wanted(&[Rule { acl: acl(name, operation), is_prefix }], &copied, copies_writing);
            assert!(wanted.iter().all(|acl| acl.name == "dr.orders"));
            Vec::from_iter(wanted.iter().map(|acl| acl.operation.0))
        };
        assert_eq!([of("ord", true, Operation::READ, false), of("*", false, Operation::READ, false)], [[3]; 2]);
        assert_eq!([of("ord", false, Operation::READ, false), of("orders", false, WRITE, false)], [[0; 0]; 2]);
        assert_eq!(of("orders", false, Operation::ALL, false), [3, 8, 10]);
        assert_eq!([of("orders", false, Operation::ALL, true), of("orders", false, WRITE, true)], [[2], [4]]);
    }

    #[test]
    fn a_denial_outlasts_the_mirroring_of_its_topic() {
        let denial = Acl { allows: false, ..acl("dr.orders", Operation::READ) };
        let ledger = Ledger::from([(denial.clone(), true), (acl("dr.orders", Operation::READ), true)]);
        assert_eq!(lasting_denials(&ledger, &[(Resource::Topic, "orders".into(), "dr.orders".into())]), []);
        assert_eq!(lasting_denials(&ledger, &[]), [denial]);
    }

    #[test]
    fn only_its_own_are_deleted_and_a_two_way_mirror_puts_back_only_its_own() {
        let [own, theirs] = ["own", "theirs"].map(|name| acl(name, Operation::READ));
        let (both, none) = (BTreeSet::from([own.clone(), theirs.clone()]), BTreeSet::new());
        let first = plan(&both, &[theirs.clone()].into(), &Ledger::new(), true);
        assert_eq!(first.created, std::slice::from_ref(&own));
        assert_eq!(plan(&both, &both, &first.noted, true), Plan::default());
        assert_eq!(plan(&none, &both, &first.noted, true).deleted, std::slice::from_ref(&own));
        assert_eq!(plan(&both, &none, &first.noted, true).created, std::slice::from_ref(&own));
        assert_eq!(plan(&both, &none, &first.noted, false).created, [own, theirs]);
    }
}
