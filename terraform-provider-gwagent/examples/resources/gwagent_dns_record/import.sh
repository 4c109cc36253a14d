terraform import gwagent_dns_record.example 203.0.113.10:7443/sql
