//! Reads, creates and deletes the ACLs of topics and groups.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use serde::{Deserialize, Serialize};

use super::super::native::refused_with;
use super::Cluster;
use crate::model::{Problem, ProblemReason};

const ANY: i8 = 1;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;
const AT_ONCE: usize = 1000;

/// By Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Resource {
    Topic = 2,
    Group = 3,
}

/// Kafka's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Operation(pub(crate) i8);

impl Operation {
    pub(crate) const ALL: Self = Self(2);
    pub(crate) const READ: Self = Self(3);
    pub(crate) const DESCRIBE: Self = Self(8);
    pub(crate) const DESCRIBE_CONFIGS: Self = Self(10);
}

/// One on a single resource. Denials sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Acl {
    pub(crate) allows: bool,
    pub(crate) resource: Resource,
    pub(crate) name: String,
    pub(crate) principal: String,
    pub(crate) host: String,
    pub(crate) operation: Operation,
}

/// An ACL as a cluster has it, which may be for many resources.
#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub(crate) acl: Acl,
    pub(crate) is_prefix: bool,
}

impl Rule {
    pub(crate) fn covers(&self, resource: Resource, name: &str) -> bool {
        let own = &self.acl.name;
        self.acl.resource == resource && if self.is_prefix { name.starts_with(own) } else { own == name || own == "*" }
    }
}

fn permission(acl: &Acl) -> i8 {
    if acl.allows { ALLOW } else { DENY }
}

impl Cluster {
    pub(crate) async fn acls(&self) -> Result<Vec<Rule>, Problem> {
        let request = DescribeAclsRequest::default().with_resource_type_filter(ANY).with_pattern_type_filter(ANY);
        let request = request.with_resource_name_filter(None).with_principal_filter(None).with_host_filter(None);
        let request = request.with_operation(ANY).with_permission_type(ANY);
        let answer = self.client().ask_any(&request).await.map_err(|failure| self.located(failure))?;
        self.require_success(("reading ACLs", "Describe"), [answer.error_code])?;
        let mut rules = Vec::new();
        for found in &answer.resources {
            let Some(resource) =
                [Resource::Topic, Resource::Group].into_iter().find(|it| *it as i8 == found.resource_type)
            else {
                continue;
            };
            rules.extend(found.acls.iter().map(|entry| Rule {
                is_prefix: found.pattern_type == PREFIXED,
                acl: Acl {
                    allows: entry.permission_type == ALLOW,
                    resource,
                    name: found.resource_name.to_string(),
                    principal: entry.principal.to_string(),
                    host: entry.host.to_string(),
                    operation: Operation(entry.operation),
                },
            }));
        }
        Ok(rules)
    }

    pub(crate) async fn create_acls(&self, acls: &[Acl]) -> Result<(), Problem> {
        let creation = |acl: &Acl| {
            AclCreation::default()
                .with_resource_type(acl.resource as i8)
                .with_resource_name(acl.name.clone().into())
                .with_resource_pattern_type(LITERAL)
                .with_principal(acl.principal.clone().into())
                .with_host(acl.host.clone().into())
                .with_operation(acl.operation.0)
                .with_permission_type(permission(acl))
        };
        for acls in acls.chunks(AT_ONCE) {
            let request = CreateAclsRequest::default().with_creations(acls.iter().map(creation).collect());
            let answer = self.client().ask_any(&request).await.map_err(|failure| self.located(failure))?;
            self.require_success(("creating ACLs", "Alter"), answer.results.iter().map(|it| it.error_code))?;
        }
        Ok(())
    }

    pub(crate) async fn delete_acls(&self, acls: &[Acl]) -> Result<(), Problem> {
        let filter = |acl: &Acl| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(acl.resource as i8)
                .with_resource_name_filter(Some(acl.name.clone().into()))
                .with_pattern_type_filter(LITERAL)
                .with_principal_filter(Some(acl.principal.clone().into()))
                .with_host_filter(Some(acl.host.clone().into()))
                .with_operation(acl.operation.0)
                .with_permission_type(permission(acl))
        };
        for acls in acls.chunks(AT_ONCE) {
            let request = DeleteAclsRequest::default().with_filters(acls.iter().map(filter).collect());
            let answer = self.client().ask_any(&request).await.map_err(|failure| self.located(failure))?;
            let codes = answer
                .filter_results
                .iter()
                .flat_map(|it| it.matching_acls.iter().map(|acl| acl.error_code).chain([it.error_code]));
            self.require_success(("deleting ACLs", "Alter"), codes)?;
        }
        Ok(())
    }

    fn require_success(
        &self,
        (doing, right): (&str, &str),
        codes: impl IntoIterator<Item = i16>,
    ) -> Result<(), Problem> {
        let Some(code) = codes.into_iter().find(|code| *code != 0) else { return Ok(()) };
        let mut problem = self.located(refused_with(doing, code, None));
        if problem.reason == ProblemReason::AccessDenied {
            problem.message += &format!(": allow {right} on the cluster");
        }
        Err(problem)
    }
}
