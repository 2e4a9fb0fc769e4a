package integration

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/stoker/stoker/internal/testenv"
)

// secret is in every password and token, right or wrong.
const secret = "hunter2"

// access is a way to be let in: variables and flags, and what precedes the address in the URL.
type access struct {
	env, flags []string
	inURL      string
}

func (a access) start(t *testing.T, broker *natsServer, program string, args ...string) *process {
	t.Helper()
	cmd := command(program, append(append(args, a.flags...), "--log-level=debug")...)
	cmd.Env = append(append(cmd.Env, a.env...), "NATS_URL=nats://"+a.inURL+broker.address)
	return start(t, cmd)
}

func requireNoSecret(t *testing.T, secrets []string, processes ...*process) {
	t.Helper()
	for _, p := range processes {
		for _, s := range secrets {
			if text := p.stderr.String() + p.stdout.String(); strings.Contains(text, s) {
				t.Errorf("%s printed a secret:\n%s", p.cmd.Path, text)
			}
		}
	}
}

func TestEveryRoleIsLetInOnlyWithItsCredentials(t *testing.T) {
	t.Parallel()
	const refused = "refused the credentials"
	passwords := fmt.Sprintf(`authorization { user: ada, password: "%s/a,b@c" }`, secret)
	user, stranger := newKey(t, nkeys.CreateUser), newKey(t, nkeys.CreateUser)
	operator, creds := newOperator(t, user)
	_, foreignCreds := newOperator(t, stranger)
	cert, key, keyText := newCertificate(t)
	tls := fmt.Sprintf("cert_file: %q, key_file: %q, ca_file: %[1]q, timeout: 30", cert, key)
	secrets := []string{secret, user.seed, stranger.seed, keyText}

	for name, c := range map[string]struct {
		settings    string
		good, bad   access
		explanation string
	}{
		"password": {
			passwords, access{env: []string{"NATS_USER=ada", "NATS_PASSWORD=" + secret + "/a,b@c"}},
			access{flags: []string{"--user=ada", "--password=" + secret}}, refused,
		},
		"password in the URL": {passwords, access{inURL: "ada:" + secret + "%2Fa%2Cb@c@"}, access{inURL: "ada:" + secret + "@"}, refused},
		"token": {
			fmt.Sprintf("authorization { token: %q }", secret), access{flags: []string{"--token", secret}},
			access{inURL: secret + "x@"}, refused,
		},
		"nkey": {
			fmt.Sprintf("authorization { users: [{nkey: %s}] }", user.public), access{flags: []string{"--nkey", saved(t, user.seed)}},
			access{flags: []string{"--nkey", saved(t, stranger.seed)}}, refused,
		},
		"creds": {operator, access{env: []string{"NATS_CREDS=" + creds}}, access{flags: []string{"--creds", foreignCreds}}, refused},
		"client certificate": {
			"tls { verify: true, " + tls + " }", access{flags: []string{"--tlsca", cert, "--tlscert", cert, "--tlskey", key}},
			access{flags: []string{"--tlscert", cert, "--tlskey", key}}, "certificate signed by unknown authority",
		},
		"TLS first": {
			"tls { handshake_first: true, " + tls + " }", access{env: []string{"NATS_CA=" + cert, "STOKER_TLSFIRST=true"}},
			access{flags: []string{"--tlsca", cert}}, "give --tlsfirst",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker, model := newServer(t, c.settings), "--model="+testenv.Tiny("bert-embed")
			output := scratch(t, "out.jsonl")
			rejected := c.bad.start(t, broker, "producer", "status")
			pre, worker := c.good.start(t, broker, "preprocessor", model), c.good.start(t, broker, "gpuworker", model)
			server := c.good.start(t, broker, "producer", "serve", "--data-root", t.TempDir())
			job := c.good.start(t, broker, "producer", "submit", writeRows(t, 20), "-o", output, model).exits(0)
			if rows := readJSONLines(t, output); len(rows) != 20 || rows[19]["embedding"] == nil {
				t.Errorf("the job wrote %v", rows)
			}
			status := c.good.start(t, broker, "producer", "status", "--json").exits(0)
			cancel := c.good.start(t, broker, "producer", "cancel", "nothing").exits(1, "there is no job")
			requireNoSecret(t, secrets, rejected.exits(1, c.explanation), pre, worker, server.logs("is serving"), job, status, cancel)
		})
	}
}

func TestAServiceWithWrongCredentialsEndsAndOneWithRightOnesReconnects(t *testing.T) {
	t.Parallel()
	broker, model := newServer(t, fmt.Sprintf("authorization { user: ada, password: %q }", secret)), "--model="+testenv.Tiny("bert-embed")
	wrong := access{inURL: "ada:" + secret + "x@"}.start(t, broker, "gpuworker", model).exits(1, "refused the credentials")
	right := access{inURL: "ada:" + secret + "@"}.start(t, broker, "preprocessor", model).logs("is serving")
	broker.kill()
	broker.start(t)
	requireNoSecret(t, []string{secret}, wrong, right.logs("lost the broker", "reconnected"))
}

func TestAMisplacedSecretIsExplainedAndNotPrinted(t *testing.T) {
	t.Parallel()
	nowhere, seed := &natsServer{address: freeAddress(t)}, newKey(t, nkeys.CreateUser).seed
	for _, c := range []struct {
		access
		status      int
		explanation string
	}{
		{access{inURL: "ada:" + secret + "@"}, 1, "no broker answers"},
		{access{inURL: "ada:" + secret + "/x@"}, 1, "percent-encode"},
		{access{inURL: "ada:" + secret + ",x@"}, 1, "percent-encode"},
		{access{inURL: "ada:" + secret + "#x@"}, 1, "percent-encode"},
		{access{inURL: "ada:" + secret + "%zz@"}, 1, "percent-encode"},
		{access{env: []string{"NATS_NKEY=" + seed}}, 2, "--nkey must be the path of a file"},
		{access{env: []string{"NATS_CREDS=" + seed}}, 2, "--creds must be the path of a file"},
	} {
		requireNoSecret(t, []string{secret, seed}, c.start(t, nowhere, "producer", "status").exits(c.status, c.explanation))
	}
}

func saved(t *testing.T, text string) string {
	t.Helper()
	path := scratch(t, "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

type nkey struct {
	nkeys.KeyPair
	public, seed string
}

func newKey(t *testing.T, create func() (nkeys.KeyPair, error)) nkey {
	t.Helper()
	pair, err := create()
	must(t, err)
	public, err := pair.PublicKey()
	must(t, err)
	seed, err := pair.Seed()
	must(t, err)
	return nkey{pair, public, string(seed)}
}

// newOperator returns the settings of a server that trusts a new operator, and a user's creds file.
func newOperator(t *testing.T, user nkey) (settings, creds string) {
	t.Helper()
	signed := func(claims jwt.Claims, by nkey) string {
		token, err := claims.Encode(by)
		must(t, err)
		return token
	}
	operator, system, account := newKey(t, nkeys.CreateOperator), newKey(t, nkeys.CreateAccount), newKey(t, nkeys.CreateAccount)
	withJetStream := jwt.NewAccountClaims(account.public)
	withJetStream.Limits.JetStreamLimits = jwt.JetStreamLimits{MemoryStorage: -1, DiskStorage: -1, Streams: -1, Consumer: -1}
	file, err := jwt.FormatUserConfig(signed(jwt.NewUserClaims(user.public), account), []byte(user.seed))
	must(t, err)
	return fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload { %[2]s: %q, %s: %q }",
		signed(jwt.NewOperatorClaims(operator.public), operator),
		system.public, signed(jwt.NewAccountClaims(system.public), operator),
		account.public, signed(withJetStream, operator)), saved(t, string(file))
}

// newCertificate is its own authority, and serves both ends. keyText is a line of the key's file.
func newCertificate(t *testing.T) (certFile, keyFile, keyText string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = "stoker test"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	encoded := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
	return saved(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))), saved(t, encoded), strings.Split(encoded, "\n")[2]
}
