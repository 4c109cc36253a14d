terraform import gwagent_static_nat.example 203.0.113.10:7443/web
