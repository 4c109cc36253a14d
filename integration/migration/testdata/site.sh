# What the machine does at boot, before the switch.
for n in 0 1 2; do
	ip link set lan$n up
	ip address add 10.$((77 + n)).0.1/24 dev lan$n
done
ip link set tun0 up
ip address add 10.99.0.1/24 dev tun0
ip route add 10.244.0.0/24 via 10.77.0.30
echo 1 >/proc/sys/net/ipv4/ip_forward

iptables -t nat -A POSTROUTING -o wan0 -j MASQUERADE
iptables -t nat -A PREROUTING -i wan0 -p tcp --dport 443 -j DNAT --to-destination 10.77.0.20
iptables -P FORWARD DROP
iptables -A FORWARD -m conntrack --ctstate ESTABLISHED,RELATED,DNAT -j ACCEPT
iptables -A FORWARD -s 10.78.0.30 -o wan0 -j DROP
iptables -A FORWARD -o wan0 -j ACCEPT
iptables -A FORWARD -i lan0 -d 10.78.0.20 -p tcp --dport 5432 -j ACCEPT
iptables -A FORWARD -i lan2 -d 10.77.0.20 -p tcp --dport 443 -j ACCEPT
iptables -A FORWARD -i tun0 -o lan0 -j ACCEPT
iptables -P INPUT DROP
iptables -A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
iptables -A INPUT ! -i wan0 -p udp -m multiport --dports 53,67 -j ACCEPT
iptables -A INPUT ! -i wan0 -p tcp --dport 53 -j ACCEPT
iptables -A INPUT -i lan2 -p tcp --dport 22 -j ACCEPT
