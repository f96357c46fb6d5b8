//! The view of every field by which a pod refers to a Secret. The cache keeps none of them.

use super::{kind, view};

kind!(PodSecrets: core::v1::Pod);

view! {
    pub struct PodSecrets {
        spec: Spec,
    }

    struct Spec {
        image_pull_secrets: Vec<Named>,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        ephemeral_containers: Vec<Container>,
        volumes: Vec<Volume>,
    }

    struct Container {
        env: Vec<Variable>,
        env_from: Vec<WithSecretRef>,
    }

    struct Variable {
        value_from: VariableSource,
    }

    struct VariableSource {
        secret_key_ref: Named,
    }

    struct Volume {
        secret: WithSecretName,
        azure_file: WithSecretName,
        projected: Projected,
        csi: Csi,
        cephfs: WithSecretRef,
        cinder: WithSecretRef,
        flex_volume: WithSecretRef,
        iscsi: WithSecretRef,
        rbd: WithSecretRef,
        #[serde(rename = "scaleIO")]
        scale_io: WithSecretRef,
        storageos: WithSecretRef,
    }

    struct Projected {
        sources: Vec<Projection>,
    }

    struct Projection {
        secret: Named,
    }

    struct Csi {
        node_publish_secret_ref: Named,
    }

    struct WithSecretName {
        secret_name: String,
    }

    struct WithSecretRef {
        secret_ref: Named,
    }

    struct Named {
        name: String,
    }
}

impl PodSecrets {
    /// The names of the Secrets that the pod uses. A name may come more than once.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let spec = &self.spec;
        let containers = [
            &spec.containers,
            &spec.init_containers,
            &spec.ephemeral_containers,
        ];
        let for_pulls = spec.image_pull_secrets.iter().map(|secret| &secret.name);
        for_pulls
            .chain(containers.into_iter().flatten().flat_map(Container::names))
            .chain(spec.volumes.iter().flat_map(Volume::names))
            .map(String::as_str)
            .filter(|name| !name.is_empty())
    }
}

impl Container {
    fn names(&self) -> impl Iterator<Item = &String> {
        let keys = self.env.iter().map(|it| &it.value_from.secret_key_ref);
        let whole = self.env_from.iter().map(|it| &it.secret_ref);
        keys.chain(whole).map(|secret| &secret.name)
    }
}

impl Volume {
    fn names(&self) -> impl Iterator<Item = &String> {
        let drivers = [
            &self.cephfs,
            &self.cinder,
            &self.flex_volume,
            &self.iscsi,
            &self.rbd,
            &self.scale_io,
            &self.storageos,
        ];
        let drivers = drivers.into_iter().map(|driver| &driver.secret_ref);
        drivers
            .chain([&self.csi.node_publish_secret_ref])
            .chain(self.projected.sources.iter().map(|source| &source.secret))
            .map(|secret| &secret.name)
            .chain([&self.secret.secret_name, &self.azure_file.secret_name])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    #[test]
    fn every_reference_to_a_secret_is_found() {
        let named = json!({"name": "s"});
        let variable = json!({"env": [{"valueFrom": {"secretKeyRef": named}}]});
        let mut volumes = vec![
            json!({"secret": {"secretName": "s"}}),
            json!({"azureFile": {"secretName": "s"}}),
            json!({"projected": {"sources": [{"configMap": {"name": "c"}}, {"secret": named}]}}),
            json!({"csi": {"nodePublishSecretRef": named}}),
        ];
        let drivers = "cephfs cinder flexVolume iscsi rbd scaleIO storageos".split(' ');
        volumes.extend(drivers.map(|driver| json!({driver: {"secretRef": named}})));
        let others = [
            json!({"imagePullSecrets": [named]}),
            json!({"containers": [{"envFrom": [{"secretRef": named}]}]}),
            json!({"initContainers": [variable]}),
            json!({"ephemeralContainers": [variable]}),
        ];
        let specs = volumes.iter().map(|volume| json!({"volumes": [volume]}));
        for spec in specs.chain(others) {
            let pod: PodSecrets = testing::view(&json!({"spec": spec}));
            assert_eq!(pod.names().collect::<Vec<_>>(), ["s"], "{spec}");
        }
    }
}
