package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// link is a toxiproxy between the roles and the broker.
type link struct {
	t *testing.T
	*toxiproxy.Proxy
}

// Some toxics log through zerolog's global logger.
func init() { zerolog.SetGlobalLevel(zerolog.Disabled) }

func (f *fleet) throughProxy() link {
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(server, "nats", freeAddress(f.t), f.broker.address)
	must(f.t, proxy.Start())
	f.t.Cleanup(proxy.Stop)
	f.url = "nats://" + proxy.Listen
	return link{f.t, proxy}
}

func (l link) cut() {
	l.Stop()
	must(l.t, l.Start())
}

// suffer applies a toxic in both directions for longer than the ack wait.
func (l link) suffer(kind, attributes string) {
	for _, stream := range []string{"upstream", "downstream"} {
		_, err := l.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type":%q,"stream":%q,"attributes":%s}`, kind, stream, attributes)))
		must(l.t, err)
	}
	time.Sleep(ackWait * 3 / 2)
	l.Toxics.ResetToxics(l.t.Context())
}

var linkFaults = []struct {
	name  string
	cause func(link)
}{
	{"connections cut", link.cut},
	{"connections slow", func(l link) { l.suffer("latency", `{"latency":300,"jitter":200}`) }},
	{"connections narrow", func(l link) { l.suffer("bandwidth", `{"rate":20}`) }},
	{"connections silent", func(l link) { l.suffer("timeout", `{"timeout":0}`) }},
}
