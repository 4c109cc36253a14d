terraform import gwagent_firewall_rule.example 203.0.113.10:7443/office
