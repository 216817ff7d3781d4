//! An in-memory Kubernetes API server that opens no socket, so tests can pause time.
//!
//! It has no validation, scheduler or garbage collector. Every patch is a JSON merge patch, except that an applied
//! `spec` or `status` replaces the old one.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http::{Method, Request, Response};
use http_body_util::StreamBody;
use hyper::body::Frame;
use k8s_openapi::api::apps::v1::Deployment;
use kube::client::Body;
use kube::{Client, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;

/// Germline's own namespace.
pub const SYSTEM: &str = "germline-system";

/// What becomes of one client's requests.
#[derive(Clone, Copy, Default)]
pub enum Access {
    #[default]
    Full,
    ReadOnly,
    Hangs,
    /// Writes of this resource are refused.
    Refuses(&'static str),
}

#[derive(Clone)]
pub struct FakeApiServer(watch::Sender<Storage>);

#[derive(Default)]
struct Storage {
    objects: BTreeMap<ObjectKey, Value>,
    /// Every change as a watch event. A resource version is the length of this list after that change.
    history: Vec<(ObjectKey, Value)>,
    /// The method and the resource of each accepted write.
    writes: Vec<String>,
}

/// An empty namespace or name in a request stands for all.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ObjectKey {
    resource: String,
    namespace: String,
    name: String,
}

impl FakeApiServer {
    pub fn new() -> Self {
        let api = Self(watch::Sender::default());
        api.put::<Deployment>(SYSTEM, "germline-controller", json!({}));
        api
    }

    pub fn client_with(&self, access: Arc<Mutex<Access>>) -> Client {
        let api = self.clone();
        let service = tower::service_fn(move |request| {
            let (api, access) = (api.clone(), *access.lock());
            async move {
                let (code, lines) = api.serve(request, access).await;
                let frames = lines.map(|line| Ok::<_, Infallible>(Frame::data(Bytes::from(format!("{line}\n")))));
                Response::builder().status(code).body(StreamBody::new(frames))
            }
        });
        Client::new(service, SYSTEM)
    }

    /// Creates the object, or merges `fields` into it.
    pub fn put<K: Resource<DynamicType = ()>>(&self, namespace: &str, name: &str, mut fields: Value) {
        merge(&mut fields, json!({"apiVersion": K::api_version(&()), "kind": K::kind(&())}));
        self.0.send_modify(|storage| _ = storage.put(ObjectKey::of::<K>(namespace, name), fields));
    }

    pub fn delete<K: Resource<DynamicType = ()>>(&self, namespace: &str, name: &str) {
        self.0.send_modify(|storage| _ = storage.delete(ObjectKey::of::<K>(namespace, name)));
    }

    pub fn list<K: Resource<DynamicType = ()> + DeserializeOwned>(&self) -> Vec<K> {
        serde_json::from_value(self.0.borrow().list(&ObjectKey::of::<K>("", ""), "").into()).unwrap()
    }

    /// The clients' writes since the last call, such as `POST pods`.
    pub fn take_writes(&self) -> Vec<String> {
        let mut writes = Vec::new();
        self.0.send_modify(|storage| writes.append(&mut storage.writes));
        writes
    }

    async fn serve(&self, request: Request<Body>, access: Access) -> (u16, BoxStream<'static, Value>) {
        let (head, body) = request.into_parts();
        let query: BTreeMap<_, _> =
            url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let (mut key, selector) =
            (ObjectKey::parse(head.uri.path()), query.get("labelSelector").cloned().unwrap_or_default());
        let body: Value = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let is_write = head.method != Method::GET;
        let result = match access {
            Access::Hangs => std::future::pending().await,
            Access::ReadOnly if is_write => Err((403, "Forbidden")),
            Access::Refuses(resource) if is_write && resource == key.resource => Err((403, "Forbidden")),
            _ if query.contains_key("watch") => {
                return (200, self.watch(key, selector, query["resourceVersion"].parse().unwrap()));
            }
            _ if is_write => {
                if let Some(name) = body["metadata"]["name"].as_str() {
                    key.name = name.into();
                }
                let is_apply =
                    head.headers.get("content-type").is_some_and(|kind| kind == "application/apply-patch+yaml");
                let mut result = Ok(Value::Null);
                self.0.send_modify(|storage| result = storage.write(&head.method, is_apply, key, body));
                result
            }
            _ if key.name.is_empty() => {
                let storage = self.0.borrow();
                let version = storage.history.len().to_string();
                Ok(json!({"metadata": {"resourceVersion": version}, "items": storage.list(&key, &selector)}))
            }
            _ => self.0.borrow().objects.get(&key).cloned().ok_or((404, "NotFound")),
        };
        let (code, reply) = match result {
            Ok(reply) => (200, reply),
            Err((code, reason)) => {
                (code, json!({"status": "Failure", "code": code, "reason": reason, "message": reason}))
            }
        };
        (code, stream::iter([reply]).boxed())
    }

    fn watch(&self, wanted: ObjectKey, selector: String, version: usize) -> BoxStream<'static, Value> {
        let changes = stream::unfold((self.0.subscribe(), version), |(mut storage, version)| async move {
            let change =
                storage.wait_for(|storage| storage.history.len() > version).await.ok()?.history[version].clone();
            Some((change, (storage, version + 1)))
        });
        let select = move |(key, event): (_, Value)| wanted.selects(&selector, &key, &event["object"]).then_some(event);
        changes.filter_map(move |change| std::future::ready(select(change))).boxed()
    }
}

impl Storage {
    fn write(
        &mut self,
        method: &Method,
        is_apply: bool,
        key: ObjectKey,
        body: Value,
    ) -> Result<Value, (u16, &'static str)> {
        self.writes.push(format!("{method} {}", key.resource));
        let expected = &body["metadata"]["resourceVersion"];
        match (method, self.objects.get_mut(&key)) {
            (&Method::DELETE, _) => return self.delete(key).ok_or((404, "NotFound")),
            (&Method::POST, Some(_)) => return Err((409, "AlreadyExists")),
            (_, Some(old)) if expected.is_string() && *expected != old["metadata"]["resourceVersion"] => {
                return Err((409, "Conflict"));
            }
            (_, Some(old)) if is_apply => {
                ["spec", "status"]
                    .iter()
                    .filter(|part| body.get(part).is_some())
                    .for_each(|part| old[part] = json!({}));
            }
            _ => {}
        }
        Ok(self.put(key, body))
    }

    fn put(&mut self, key: ObjectKey, fields: Value) -> Value {
        let version = (self.history.len() + 1).to_string();
        let namespace = Some(&key.namespace).filter(|namespace| !namespace.is_empty());
        let object = self.objects.entry(key.clone()).or_insert(json!({"metadata": {"uid": version}}));
        merge(object, fields);
        merge(object, json!({"metadata": {"name": key.name, "namespace": namespace, "resourceVersion": version}}));
        self.history.push((key, json!({"type": "MODIFIED", "object": object})));
        object.clone()
    }

    fn delete(&mut self, key: ObjectKey) -> Option<Value> {
        let mut object = self.objects.remove(&key)?;
        object["metadata"]["resourceVersion"] = (self.history.len() + 1).to_string().into();
        self.history.push((key, json!({"type": "DELETED", "object": object})));
        Some(object)
    }

    fn list(&self, wanted: &ObjectKey, selector: &str) -> Vec<Value> {
        let selected = self.objects.iter().filter(|(key, object)| wanted.selects(selector, key, object));
        selected.map(|(_, object)| object.clone()).collect()
    }
}

impl ObjectKey {
    fn of<K: Resource<DynamicType = ()>>(namespace: &str, name: &str) -> Self {
        Self { resource: K::plural(&()).into(), namespace: namespace.into(), name: name.into() }
    }

    fn parse(path: &str) -> Self {
        let parts: Vec<_> = path.split('/').collect();
        let (namespace, rest) = match &parts[if parts[1] == "api" { 3 } else { 4 }..] {
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            rest => ("", rest),
        };
        Self { resource: rest[0].into(), namespace: namespace.into(), name: rest.get(1).copied().unwrap_or("").into() }
    }

    fn selects(&self, selector: &str, key: &Self, object: &Value) -> bool {
        let labels = &object["metadata"]["labels"];
        let matches = |term: &str| match term.split_once('=') {
            Some((label, value)) => labels[label] == value,
            None => term.is_empty() || labels.get(term).is_some(),
        };
        self.resource == key.resource
            && (self.namespace.is_empty() || self.namespace == key.namespace)
            && selector.split(',').all(matches)
    }
}

fn merge(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else { return *target = patch };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, value) in fields {
        match value {
            Value::Null => _ = target.as_object_mut().unwrap().remove(&name),
            value => merge(&mut target[name], value),
        }
    }
}
