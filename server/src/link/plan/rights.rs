//! The part of a plan that is about ACLs and quotas.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;
use tailrace_metadata::{
    Acl, LinkEdit, MAX_ACL_BYTES, MAX_ACLS, MAX_QUOTA_ENTITIES, MAX_QUOTA_NAME_BYTES, Pattern,
    Permission, QuotaEntity, QuotaKind, QuotaValues, ResourceKind, WILDCARD,
};

use super::Draft;
use crate::link::source::Asked;
use crate::link::status::some_of;

/// The topics that are here, or are to come.
pub struct Scope<'a> {
    pub pattern: &'a Regex,
    /// Those that come through the link.
    pub linked: BTreeSet<String>,
    /// The others, on which the source has no say.
    pub foreign: BTreeSet<String>,
}

fn covered<'a>(acl: &'a Acl, names: &'a BTreeSet<String>) -> impl Iterator<Item = &'a String> {
    let is_prefix = acl.pattern == Pattern::Prefixed;
    let prefix = if is_prefix || acl.name != WILDCARD { acl.name.as_str() } else { "" };
    let is_covered = move |it: &&String| {
        if is_prefix { it.starts_with(prefix) } else { prefix.is_empty() || *it == prefix }
    };
    names.range(prefix.to_owned()..).take_while(is_covered)
}

impl Draft<'_> {
    /// The source's ACLs as they are to be here. A new one that would cover another topic here is given
    /// to the linked ones by name instead.
    fn confine(&mut self, acls: BTreeSet<Acl>, scope: &Scope<'_>) -> Asked<BTreeSet<Acl>> {
        let (mut confined, mut narrowed) = (BTreeSet::new(), BTreeSet::new());
        for acl in acls {
            let is_of_one = acl.pattern == Pattern::Literal && acl.name != WILDCARD;
            if acl.kind != ResourceKind::Topic {
                confined.insert(acl);
            } else if is_of_one {
                // A denial goes with whatever wider ACL may come to cover its topic.
                let is_ours = match acl.permission {
                    Permission::Deny if self.image.acls().contains(&acl) => true,
                    Permission::Deny => !scope.foreign.contains(&acl.name),
                    _ => scope.pattern.is_match(&acl.name) && !scope.foreign.contains(&acl.name),
                };
                confined.extend(is_ours.then_some(acl));
            } else if self.image.acls().contains(&acl)
                || covered(&acl, &scope.foreign).next().is_none()
            {
                confined.insert(acl);
            } else {
                let by_name = |name: &String| Acl {
                    pattern: Pattern::Literal,
                    name: name.clone(),
                    ..acl.clone()
                };
                confined.extend(covered(&acl, &scope.linked).map(by_name));
                narrowed.extend(covered(&acl, &scope.foreign).take(1).cloned());
            }
            if confined.len() > MAX_ACLS {
                return Err(format!("the source's ACLs would be over {MAX_ACLS} here"));
            }
        }
        self.left_out.extend((!narrowed.is_empty()).then(|| {
            format!(
                "ACLs with a prefix or `*` that would cover this cluster's {}: the linked topics get them by name",
                some_of(&Vec::from_iter(narrowed))
            )
        }));
        Ok(confined)
    }

    /// Returns how many the link has. At no step is anything allowed that neither the old nor the new set allows.
    pub(super) fn follow_acls(&mut self, acls: BTreeSet<Acl>, scope: &Scope<'_>) -> Asked<usize> {
        let acls = self.confine(acls, scope)?;
        if !acls.is_empty() && self.own.authorizer().is_none() {
            return Err("the source has ACLs, and this cluster has no authorizer.class.name to enforce them".into());
        }
        let (link, here) = (self.link, self.image.acls());
        let is_new =
            |it: &&Acl| !here.contains(it) || (link.turns_round && !link.acls.contains(it));
        let added = Vec::from_iter(acls.iter().filter(is_new));
        let removed = Vec::from_iter(link.acls.difference(&acls));
        let add = |acl: &&Acl| LinkEdit::AddAcl {
            acl: Acl::clone(acl),
            count_limit: MAX_ACLS,
            bytes_limit: MAX_ACL_BYTES,
        };
        let remove = |acl: &&Acl| LinkEdit::RemoveAcl(Acl::clone(acl));
        let denies = |acl: &&&Acl| acl.permission == Permission::Deny;
        self.edits.extend(added.iter().filter(denies).map(add));
        self.edits.extend(removed.iter().filter(|it| !denies(it)).map(remove));
        self.edits.extend(added.iter().filter(|it| !denies(it)).map(add));
        self.edits.extend(removed.iter().filter(denies).map(remove));

        // They may have been revoked there while this side was down.
        let is_only_here =
            |it: &&Acl| link.turns_round && !acls.contains(it) && !link.acls.contains(it);
        let holders =
            BTreeSet::from_iter(here.iter().filter(is_only_here).map(|it| it.principal.clone()));
        self.left_out.extend((!holders.is_empty()).then(|| {
            format!(
                "ACLs of {} are only here, and stay; the source may have revoked them",
                some_of(&Vec::from_iter(holders))
            )
        }));
        Ok(acls.len())
    }

    /// Returns how many entities the link has. One that has quotas of its own here keeps them.
    pub(super) fn follow_quotas(
        &mut self,
        mut quotas: BTreeMap<QuotaEntity, QuotaValues>,
    ) -> usize {
        let count = quotas.len();
        self.link.quotas.iter().for_each(|it| _ = quotas.entry(it.clone()).or_default());
        for (entity, values) in quotas {
            let mut here = self.image.quotas().get(&entity).cloned();
            let is_own = here.is_some() && !self.link.may_set_quotas(&entity);
            here.iter_mut().for_each(|it| {
                it.retain(|kind, _| *kind != QuotaKind::ColdByteRate || values.contains_key(kind))
            });
            let is_settled = is_own || self.link.quotas.contains(&entity);
            if here.as_ref() == Some(&values) && !values.is_empty() && is_settled {
                continue;
            } else if is_own {
                self.left_out.push(format!("the quotas of {entity}: it has others here"));
                continue;
            }
            let (entity_limit, name_bytes_limit) = (MAX_QUOTA_ENTITIES, MAX_QUOTA_NAME_BYTES);
            self.edits.push(LinkEdit::SetQuota { entity, values, entity_limit, name_bytes_limit });
        }
        count
    }
}
