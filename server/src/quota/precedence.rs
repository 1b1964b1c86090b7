//! Which of the stored quotas apply to a client, and who shares each with it.

use std::sync::Arc;

use tailrace_metadata::{QuotaEntity, QuotaKind, QuotaName, QuotaValue, Quotas};

/// One quota of one client. Clients whose terms are equal share a budget.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub kind: QuotaKind,
    pub value: QuotaValue,
    /// Whether no default is involved. Clients cannot make up such terms.
    pub is_named: bool,
    /// `None` if all users share it.
    user: Option<Arc<str>>,
    /// `None` if all client ids share it.
    client_id: Option<Arc<str>>,
}

/// The quotas of one client, in the order of [`QuotaKind::ALL`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms(pub(super) [Option<Term>; 4]);

impl Terms {
    /// For each kind, the most specific entity that sets it wins. A default is not one budget for
    /// all: it gives each name its own.
    pub fn of(
        quotas: &Quotas,
        default_cold_rate: Option<u64>,
        user: &Arc<str>,
        client_id: &Arc<str>,
    ) -> Terms {
        if quotas.is_empty() && default_cold_rate.is_none() {
            return Terms::default();
        }
        let choices =
            |name: &str| [Some(QuotaName::Named(name.to_string())), Some(QuotaName::Default), None];
        let mut matches = Vec::new();
        for user in choices(user) {
            for client_id in choices(client_id) {
                let entity = QuotaEntity { user: user.clone(), client_id };
                matches.extend(quotas.get(&entity).map(|values| (entity, values)));
            }
        }
        Terms(QuotaKind::ALL.map(|kind| {
            let stored = matches.iter().find_map(|(entity, values)| {
                let QuotaEntity { user, client_id } = entity;
                let is_named = ![user, client_id].contains(&&Some(QuotaName::Default));
                Some((*values.get(&kind)?, is_named, user.is_some(), client_id.is_some()))
            });
            let fallback = default_cold_rate.filter(|_| kind == QuotaKind::ColdByteRate);
            let (value, is_named, is_per_user, is_per_client) =
                stored.or_else(|| Some((QuotaValue::new(fallback? as f64)?, false, true, true)))?;
            Some(Term {
                kind,
                value,
                is_named,
                user: is_per_user.then(|| user.clone()),
                client_id: is_per_client.then(|| client_id.clone()),
            })
        }))
    }
}
