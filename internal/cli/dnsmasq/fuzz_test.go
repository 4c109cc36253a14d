package dnsmasq

import (
	"errors"
	"testing"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// FuzzImport holds that whatever a file says, its reservations fit the spec that they were imported for,
// and that a whole spec made from it is valid.
func FuzzImport(f *testing.F) {
	for _, file := range []string{
		`dhcp-host = "db", [fd00::3] ,10.0.0.3,id:*,01-@A`,
		"\ufeff@a,10.0.0.3,db\r\n\r\n # @b,10.0.0.4\r@c,@d,10.1.0.5,web,infinite # old\r\n",
		"conf-dir=/etc/x\ndhcp-host=@a,set:x,db.example.com,12h\ndhcp-host=@a,[::5]\ndhcp-host=@f,ignore",
		"read-ethers\ndhcp-range=\n@a 10.0.0.3\n@b db\n10.0.0.4 web\nfd00::4 web",
		"1700000000 @a 10.0.0.100 web 01:@a\nduid 00:01:00:01\n1700000000 7 fd00::9 web 00:03:00:01:@a\n0 @b 10.0.0.99 * *",
		"dhcp-range=set:a,10.0.0.9,10.0.0.99,1d\ndhcp-range=::9,::99,constructor:eth1\ndhcp-option=tag:a,121,10.8.0.0/16,10.0.0.5\ndhcp-option=r,224,\"a\",1s\n" +
			"dhcp-match=set:e,93,7\ntag-if=set:r,tag:!e\ndhcp-boot=tag:e,a,b,10.0.0.5\ndhcp-host=@a,set:r,10.0.0.5\ndhcp-ignore=#known\ndhcp-option=option6:23,[::]",
		"dhcp-range=10.8.0.0,static\ninterface=eth1\ndomain=a,10.8.0.0/24,local\nserver=/a/b/::1#5@x\nrev-server=10.0.0.0/9,#\naddress=/a/#\nexpand-hosts\n10.0.0.4 web\n" +
			"cname=a,b,5\ntxt-record=a,\"b\",c\nsrv-host=_a._b,c,1\nmx-host=a\nptr-record=a,b\nhost-record=a,10.0.0.3,::3\ninterface-name=a,wg0\nport=0",
	} {
		f.Add([]byte(macs.Replace(file)), byte(1))
		f.Add([]byte(macs.Replace(file)), byte(0))
		f.Add([]byte(macs.Replace(file)), byte(3))
	}
	f.Fuzz(func(t *testing.T, file []byte, networks byte) {
		into := gateway(t, 1)
		if networks%2 == 1 {
			into = gateway(t, 2)
		}
		result := importText(t, string(file), into, "etc/x/hosts", "dhcp-host=@b,web", "etc/ethers", "@c db", "etc/hosts", "10.0.0.3 db")
		whole := into.Message()
		whole.Reservations = append([]*pb.Reservation{whole.GetReservations()[0]}, result.Reservations...)
		if _, err := into.Apply(whole); err != nil {
			t.Errorf("the reservations %v are refused: %v", result.Reservations, err)
		}

		if networks%4 < 2 {
			into = nil
		}
		site, err := importSite(string(file), into, testLinks[:networks%4])
		if err == nil {
			_, err = spec.Parse(site.Spec)
		}
		if err != nil && !errors.Is(err, errNoNetwork) {
			t.Errorf("the whole site is refused: %v", err)
		}
	})
}
