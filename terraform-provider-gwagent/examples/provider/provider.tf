terraform {
  required_providers {
    gwagent = { source = "gwagent/gwagent" }
  }
}

provider "gwagent" {
  owner    = "prod"
  tls_cert = "control-plane.pem"
  tls_key  = "control-plane.key"
  tls_ca   = "ca.pem"
}

resource "gwagent_gateway" "gw" {
  endpoint = "203.0.113.10:7443"
  uplink   = { interface = "wan0" }
  firewall = { default_ingress = "drop" }
}

resource "gwagent_network" "app" {
  gateway   = gwagent_gateway.gw.id
  name      = "app"
  interface = "lan0"
  subnet    = "10.77.0.0/24"
  dhcp      = { pool = "10.77.0.100-10.77.0.199" }
}

resource "gwagent_reservation" "db" {
  gateway       = gwagent_gateway.gw.id
  name          = "db"
  network       = gwagent_network.app.name
  mac           = "02:77:00:00:00:0a"
  ip            = "10.77.0.20"
  wait_for_host = true
}

resource "gwagent_forward" "ssh" {
  gateway      = gwagent_gateway.gw.id
  name         = "ssh"
  protocol     = "tcp"
  public_port  = 2023
  reservation  = gwagent_reservation.db.name
  private_port = 22
}

resource "gwagent_firewall_rule" "office" {
  gateway   = gwagent_gateway.gw.id
  name      = "office"
  direction = "ingress"
  sources   = ["198.51.100.0/24", "203.0.113.1"]
}

resource "gwagent_dns_record" "sql" {
  gateway     = gwagent_gateway.gw.id
  name        = "sql"
  host        = "sql.priv"
  reservation = gwagent_reservation.db.name
}

data "gwagent_status" "gw" {
  gateway = gwagent_gateway.gw.id
}

output "ssh" {
  value = "${data.gwagent_status.gw.uplink.primary_address}:${gwagent_forward.ssh.public_port}"
}
