terraform import gwagent_network.example 203.0.113.10:7443/app
