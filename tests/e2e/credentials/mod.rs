//! The credentials that the agent gets for pods: for registries, and in projected volumes.
//!
//! The scenarios pass on kubelet too, with its feature gates on. Those in `ours` test what only we
//! do, and start our agent whichever is under test.

mod certificates;
mod node;
mod ours;
mod providers;
mod signer;
mod trust_bundles;
mod verification;

use self::node::Node;
use crate::harness::scenarios;

scenarios! {
    mod on_one_node: Node = Node::start();
    test providers::a_provider_serves_every_pod_and_is_asked_once;
    test providers::a_provider_with_tokens_serves_only_an_account_that_opts_in;
    test verification::a_private_image_is_only_for_pods_with_its_credentials;
    test trust_bundles::bundles_are_selected_merged_and_kept_current;
    test certificates::a_pod_starts_with_its_certificates_and_never_without;
    test verification::records_outlast_the_agent_and_a_torn_one_opens_nothing;
    long_test certificates::rsa_keys_are_certified;
    long_test certificates::a_certificate_is_refreshed_with_a_new_key;
    long_test verification::the_policy_says_which_preloaded_images_are_open;
    test ours::a_provider_that_fails_is_named_and_never_quoted;
    long_test ours::a_deleted_request_is_made_again;
    long_test ours::a_volume_stays_current_while_its_signer_is_away;
    long_test ours::a_pod_keeps_its_image_while_the_api_server_is_away;
    long_test ours::either_agent_honours_the_records_of_the_other;
    long_test ours::a_record_goes_with_its_image;
}
