//! Rare paths are found in the sources.

#[test]
fn a_rare_path_is_found_however_it_is_laid_out() {
    let source = r#"
        // trace!(target: "rare", "a comment");
        tracing::trace!(target: "rare", "plain");
        tracing::trace!(target: "other", "not rare");
        trace!(
            target: "rare",
            %pg, why = "a field",
            "with fields",
        );
    "#;
    assert_eq!(shoal_sim::rare::paths_in(source), ["plain", "with fields"]);
}
