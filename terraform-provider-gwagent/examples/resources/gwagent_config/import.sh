terraform import gwagent_config.example 203.0.113.10:7443
