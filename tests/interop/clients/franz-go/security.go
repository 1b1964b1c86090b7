package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func driverSettings() map[string]string {
	settings := map[string]string{}
	for line := range strings.Lines(os.Getenv("DRIVER_SETTINGS")) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		settings[key] = value
	}
	return settings
}

// security gives the TLS and SASL options that DRIVER_SETTINGS asks for.
func security() []kgo.Opt {
	settings := driverSettings()
	var options []kgo.Opt
	if strings.HasSuffix(settings["security.protocol"], "SSL") {
		config := &tls.Config{RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(settings["ssl.ca.location"])))
		if certificate := settings["ssl.certificate.location"]; certificate != "" {
			identity := must(tls.LoadX509KeyPair(certificate, settings["ssl.key.location"]))
			config.Certificates = append(config.Certificates, identity)
		}
		options = append(options, kgo.DialTLSConfig(config))
	}
	user, password := settings["sasl.username"], settings["sasl.password"]
	switch settings["sasl.mechanism"] {
	case "PLAIN":
		options = append(options, kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism()))
	case "SCRAM-SHA-256":
		options = append(options, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism()))
	case "SCRAM-SHA-512":
		options = append(options, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism()))
	case "OAUTHBEARER":
		options = append(options, kgo.SASL(oauth.Auth{Token: token(settings)}.AsMechanism()))
	}
	return options
}

// token asks the provider for one, which franz-go leaves to its user.
func token(settings map[string]string) string {
	form := strings.NewReader("grant_type=client_credentials")
	request := must(http.NewRequest("POST", settings["sasl.oauthbearer.token.endpoint.url"], form))
	request.SetBasicAuth(settings["sasl.oauthbearer.client.id"], settings["sasl.oauthbearer.client.secret"])
	response := must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	var answer map[string]string
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		panic(err)
	}
	return answer["access_token"]
}
