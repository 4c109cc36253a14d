terraform import gwagent_forward.example 203.0.113.10:7443/ssh
