//! Recognises the partings that are about Endpoints and EndpointSlices.

use super::*;

pub fn has_just_orphaned_slices(played: &[Step]) -> bool {
    matches!(last_step(played), Some(Step::Delete(target, options))
        if target.kind() == "Service" && options["propagationPolicy"] == "Orphan")
}

pub fn keeps_an_empty_orphan(view: &View) -> bool {
    view.objects.of_kind("EndpointSlice").any(|slice| {
        slice["metadata"]["ownerReferences"].is_null() && slice["endpoints"].items().is_empty()
    })
}

pub fn repeats_a_port_name(endpoints: &Value) -> bool {
    let [one, other] = endpoints["subsets"].items() else {
        return false;
    };
    let (port, other_port) = (&one["ports"][0], &other["ports"][0]);
    port["name"] == other_port["name"] && port["port"] != other_port["port"]
}
