terraform import gwagent_reservation.example 203.0.113.10:7443/db
