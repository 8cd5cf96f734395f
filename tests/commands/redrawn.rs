//! A chart that draws a password anew at each render.

use serde_json::json;

use crate::{advice::message, common::*, place::*, support::*};

#[test]
fn a_password_that_is_drawn_again_is_a_loss_unless_it_is_looked_up_or_given() {
    with_each_helm("redrawn", |at| {
        let chart = |password: &str| {
            let container =
                json!({"name": "main", "image": "one", "envFrom": [{"secretRef": {"name": "db"}}]});
            let pod = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
            at.chart("chart", &[merged(stateful_set("", "db", "Retain"), pod)]);
            let secret = format!(
                "apiVersion: v1\nkind: Secret\nmetadata: {{name: db}}\ndata:\n  password: {{{{ {password} }}}}\n"
            );
            at.file("chart/templates/secret.yaml", secret);
        };
        let drawn = format!(r#"print "{SECRET_VALUE}" (randAlphaNum 9) | b64enc"#);
        chart(&drawn);
        at.sh("titledeed plan install web ./chart && helm install web ./chart").ok();

        let report = at.report("titledeed plan upgrade web ./chart", 1);

        assert_eq!(findings(&report), ["redraws-secret db"]);
        assert!(message(&report, "redraws-secret").contains("for password at each deploy"), "{report:#}");
        assert!(!report.to_string().contains("aHVudGVy"), "{report:#}");
        for harmless in
            [r#"(lookup "v1" "Secret" .Release.Namespace "db").data.password"#, r#"b64enc "chosen""#]
        {
            chart(harmless);
            at.report("titledeed plan upgrade web ./chart", 0);
        }
    });
}
