# Unit tests for `promtool test rules`.
rule_files: [alerts.yaml]
tests:
  - name: a healthy gateway with brief troubles raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="gwagent"}', values: 1x17 0 0 1}
      - {series: 'up{job="other"}', values: 0x20}
      - {series: gwagent_converged, values: 1x10 0x10}
      - {series: 'gwagent_resources{kind="forwards",state="pending"}', values: 3x20}
      - {series: 'gwagent_pair_active{pair="a",instance="1"}', values: 1x9 0x10}
      - {series: 'gwagent_pair_active{pair="a",instance="2"}', values: 0x9 1x10}
      - {series: 'gwagent_pair_active{instance="3"}', values: 0x20}
      - {series: gwagent_pair_in_sync, values: 1x10 0x2 1x7}
      - {series: 'gwagent_pair_lag{kind="leases"}', values: 5x20}
      - {series: 'gwagent_warnings{reason="LEASES_LOST"}', values: 1x20}
      - {series: gwagent_conntrack_flows, values: 80x20}
      - {series: gwagent_conntrack_max_flows, values: 100x20}
      - {series: 'gwagent_moves_overdue{network="app"}', values: 0x17 1x3}
      - {series: 'gwagent_pool_addresses_used{network="app"}', values: 0x20}
      - {series: 'gwagent_pool_addresses{network="app"}', values: 0x20}
      - {series: gwagent_drift_repairs_total, values: 0x10 2x10}
      - {series: 'gwagent_dns_replies_total{rcode="NOERROR"}', values: 0+90x20}
      - {series: 'gwagent_dns_replies_total{rcode="SERVFAIL"}', values: 0+10x20}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[20m])
        eval_time: 20m
        exp_samples: []

  - name: each lasting trouble raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="gwagent"}', values: 0x20}
      - {series: gwagent_converged, values: 0x20}
      - {series: 'gwagent_resources{kind="forwards",state="failed"}', values: 3x20}
      - {series: 'gwagent_pair_active{pair="split",instance="1"}', values: 1x20}
      - {series: 'gwagent_pair_active{pair="split",instance="2"}', values: 1x20}
      - {series: 'gwagent_pair_active{pair="dark",instance="3"}', values: 0x20}
      - {series: gwagent_pair_in_sync, values: 0x20}
      - {series: 'gwagent_pair_lag{kind="generations"}', values: 2x20}
      - {series: 'gwagent_warnings{reason="LEASE_STORE_FAILING"}', values: 1x20}
      - {series: 'gwagent_warnings{reason="NO_CARRIER"}', values: 1x20}
      - {series: gwagent_conntrack_flows, values: 95x20}
      - {series: gwagent_conntrack_max_flows, values: 100x20}
      - {series: 'gwagent_moves_overdue{network="app"}', values: 2x20}
      - {series: 'gwagent_pool_addresses_used{network="app",family="ipv4"}', values: 48x20}
      - {series: 'gwagent_pool_addresses{network="app",family="ipv4"}', values: 50x20}
      - {series: gwagent_drift_repairs_total, values: 0+1x20}
      - {series: 'gwagent_dns_replies_total{network="app",rcode="NOERROR"}', values: 0+10x20}
      - {series: 'gwagent_dns_replies_total{network="app",rcode="SERVFAIL"}', values: 0+10x20}
    alert_rule_test:
      - alertname: GwagentDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: gwagent}
            exp_annotations: {summary: "The agent does not answer. While it is down, hosts get no DHCP or DNS."}
      - alertname: GwagentCannotUseItsStore
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, reason: LEASE_STORE_FAILING}
            exp_annotations: {summary: "The agent reports LEASE_STORE_FAILING."}
      - alertname: GwagentResourcesFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, kind: forwards, state: failed}
            exp_annotations: {summary: "The machine refuses 3 of the spec's forwards."}
      - alertname: GwagentConntrackNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Conntrack is 95% full. Once it is full, new flows are dropped."}
      - alertname: GwagentPairNotOneActive
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, pair: split}
            exp_annotations: {summary: "The pair split has 2 active gateways."}
          - exp_labels: {severity: critical, pair: dark}
            exp_annotations: {summary: "The pair dark has 0 active gateways."}
      - alertname: GwagentPairNotInSync
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The peer is away or out of sync, so a failover would lose something or not happen."}
      - alertname: GwagentPairLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, kind: generations}
            exp_annotations: {summary: "One gateway of the pair is 2 generations behind."}
      - alertname: GwagentNotConverged
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The gateway has not converged for 15 minutes."}
      - alertname: GwagentMovesOverdue
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, network: app}
            exp_annotations: {summary: "2 of the hosts on app should have moved by now."}
      - alertname: GwagentPoolNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, network: app, family: ipv4}
            exp_annotations: {summary: "The ipv4 pool of app is 96% full."}
      - alertname: GwagentRepeatedDrift
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Something keeps changing the agent's table, addresses or sysctls."}
      - alertname: GwagentDNSFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, network: app}
            exp_annotations: {summary: "50% of the DNS queries on app fail."}
      - alertname: GwagentWarning
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, reason: NO_CARRIER}
            exp_annotations: {summary: "The agent reports NO_CARRIER."}
