# Prometheus alert rules for gwagent. They expect a scrape job named "gwagent",
# in which the two targets of a pair share a label "pair".
groups:
  - name: gwagent
    rules:
      - alert: GwagentDown
        expr: up{job="gwagent"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The agent does not answer. While it is down, hosts get no DHCP or DNS.

      - alert: GwagentCannotUseItsStore
        expr: gwagent_warnings{reason=~"SPEC_UNREADABLE|SPEC_LOST|SPEC_STORE_FAILING|LEASE_STORE_FAILING"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The agent reports {{ $labels.reason }}.

      - alert: GwagentResourcesFailed
        expr: gwagent_resources{state="failed"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The machine refuses {{ $value }} of the spec's {{ $labels.kind }}.

      - alert: GwagentConntrackNearlyFull
        expr: gwagent_conntrack_flows / gwagent_conntrack_max_flows > 0.9
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Conntrack is {{ $value | humanizePercentage }} full. Once it is full, new flows are dropped.

      - alert: GwagentPairNotOneActive
        expr: sum by (job, pair) (gwagent_pair_active{pair!=""}) != 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The pair {{ $labels.pair }} has {{ $value }} active gateways.

      - alert: GwagentPairNotInSync
        expr: gwagent_pair_in_sync == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The peer is away or out of sync, so a failover would lose something or not happen.

      - alert: GwagentPairLagging
        expr: gwagent_pair_lag{kind="generations"} > 0 or gwagent_pair_lag{kind="leases"} > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: One gateway of the pair is {{ $value }} {{ $labels.kind }} behind.

      - alert: GwagentNotConverged
        expr: gwagent_converged == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The gateway has not converged for 15 minutes.

      - alert: GwagentMovesOverdue
        expr: gwagent_moves_overdue > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the hosts on {{ $labels.network }} should have moved by now."

      - alert: GwagentPoolNearlyFull
        expr: gwagent_pool_addresses_used / gwagent_pool_addresses > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.family }} pool of {{ $labels.network }} is {{ $value | humanizePercentage }} full.

      - alert: GwagentRepeatedDrift
        expr: increase(gwagent_drift_repairs_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: Something keeps changing the agent's table, addresses or sysctls.

      - alert: GwagentDNSFailing
        expr: |
          sum without (rcode) (rate(gwagent_dns_replies_total{rcode="SERVFAIL"}[5m]))
            / sum without (rcode) (rate(gwagent_dns_replies_total[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the DNS queries on {{ $labels.network }} fail."

      # LEASES_LOST stays until a restart, long after the hosts have been adopted.
      - alert: GwagentWarning
        expr: gwagent_warnings{reason!~"SPEC_UNREADABLE|SPEC_LOST|SPEC_STORE_FAILING|LEASE_STORE_FAILING|CONNTRACK_NEARLY_FULL|PEER_UNREACHABLE|LEASES_LOST"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent reports {{ $labels.reason }}.
