terraform import gwagent_gateway.example 203.0.113.10:7443
