package alert

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	netmail "net/mail"
	"strings"

	"github.com/wneessen/go-mail"

	"github.com/tiered-go/tiered"
)

// Mail sends each message by SMTP, as text and HTML.
type Mail struct {
	// Server is a host, or host:port. The default port is 587, or 465 with ImplicitTLS.
	Server             string
	Username, Password string // both empty for no login
	// From and To are addresses such as "ops@example.com" or "Ops <ops@example.com>".
	// An entry of To may list several, with commas between them.
	From     string
	To       []string
	Security Security
	TLS      *tls.Config // nil trusts the system's authorities
}

// Security is how the connection to a mail server is protected.
type Security int

// The choices of Security.
const (
	// RequireTLS is ImplicitTLS on port 465 and STARTTLS on any other. A server that
	// cannot do that is sent nothing.
	RequireTLS Security = iota
	// ImplicitTLS speaks TLS from the first byte, whatever the port.
	ImplicitTLS
	// NoTLS is for a relay on the same machine or a trusted network, without a login.
	NoTLS
)

// route is a Mail's settings, parsed.
type route struct {
	host string
	port int
	from *netmail.Address
	to   []*netmail.Address
}

// Validate reports what is wrong with the settings.
func (s Mail) Validate() error {
	_, err := s.route()
	return err
}

func (s Mail) route() (route, error) {
	var r route
	var faults []error
	fault := func(format string, args ...any) { faults = append(faults, fmt.Errorf(format, args...)) }

	server := strings.TrimSpace(s.Server)
	host, port, err := net.SplitHostPort(server)
	if err != nil {
		host, port = strings.Trim(server, "[]"), "587"
		if s.Security == ImplicitTLS {
			port = "465"
		}
	}
	if r.host = host; host == "" || strings.ContainsAny(server, "/@ \t\r\n") || strings.Contains(host, ":") && net.ParseIP(host) == nil {
		fault(`field Server: want a host or host:port, such as "smtp.example.com:587"`)
	} else if r.port, err = parsePort(port); err != nil {
		fault("field Server: %w", err)
	}
	if r.from, err = netmail.ParseAddress(strings.TrimSpace(s.From)); err != nil {
		fault("field From: %q: %w", s.From, err)
	}
	for _, entry := range s.To {
		list, err := netmail.ParseAddressList(strings.TrimSpace(entry))
		if err != nil {
			fault("field To: %q: %w", entry, err)
		}
		r.to = append(r.to, list...)
	}
	if len(r.to) == 0 {
		fault("field To: no recipient")
	}
	switch {
	case s.Security < RequireTLS || s.Security > NoTLS:
		fault("field Security: unknown value %d", s.Security)
	case (s.Username == "") != (s.Password == ""):
		fault("fields Username and Password: set both or neither")
	case s.Security == NoTLS && s.Username != "":
		fault("field Security: NoTLS would send the password in the clear")
	}
	return r, errors.Join(faults...)
}

// Send implements [Sender]. If the server refuses some recipients the others still
// get the message, and the error is permanent so that they get it only once.
func (s Mail) Send(ctx context.Context, m Message) error {
	r, err := s.route()
	if err != nil {
		return tiered.Permanent(fmt.Errorf("alert: %w", err))
	}
	err = s.send(ctx, r, m, r.to)
	if refusal, ok := errors.AsType[*mail.SendError](err); !ok || refusal.Reason != mail.ErrSMTPRcptTo || len(r.to) == 1 {
		return err
	}
	var refused []error
	for i := range r.to {
		if err := s.send(ctx, r, m, r.to[i:i+1]); err != nil {
			refused = append(refused, err)
		}
	}
	if len(refused) < len(r.to) {
		return tiered.Permanent(errors.Join(refused...))
	}
	return err
}

func (s Mail) send(ctx context.Context, r route, m Message, to []*netmail.Address) error {
	msg := mail.NewMsg(mail.WithNoDefaultUserAgent())
	msg.FromMailAddress(r.from)
	msg.ToMailAddress(to...)
	msg.Subject(m.Subject())
	if m.ID != "" {
		msg.SetMessageIDWithValue(m.ID + r.from.Address[strings.LastIndex(r.from.Address, "@"):])
	}
	if !m.Time.IsZero() {
		msg.SetDateWithValue(m.Time)
	}
	msg.SetGenHeader("Auto-Submitted", "auto-generated") // RFC 3834: no out-of-office replies
	msg.SetBodyString(mail.TypeTextPlain, m.Text())
	msg.AddAlternativeString(mail.TypeTextHTML, m.HTML())

	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	client, err := mail.NewClient(r.host, s.options(ctx, r)...)
	if err == nil {
		err = client.DialAndSendWithContext(ctx, msg)
	}
	if err == nil || msg.IsDelivered() { // a failed goodbye must not send it twice
		return nil
	}
	refusal, ok := errors.AsType[*mail.SendError](err)
	err = fmt.Errorf("alert: mail through %s: %w", r.host, err)
	if ok && refusal.ErrorCode() >= 500 && refusal.Reason == mail.ErrSMTPDataClose {
		return tiered.Permanent(err) // it is the message that was refused, not the settings
	}
	return err
}

func (s Mail) options(ctx context.Context, r route) []mail.Option {
	config := &tls.Config{}
	if s.TLS != nil {
		config = s.TLS.Clone()
	}
	if config.ServerName == "" {
		config.ServerName = r.host
	}
	opts := []mail.Option{mail.WithPort(r.port), mail.WithTLSConfig(config), mail.WithoutNoop(), mail.WithoutRset()}
	dial := new(net.Dialer).DialContext
	switch {
	case s.Security == NoTLS:
		opts = append(opts, mail.WithTLSPolicy(mail.NoTLS))
	case s.Security == ImplicitTLS || r.port == 465:
		opts = append(opts, mail.WithSSL())
		dial = (&tls.Dialer{Config: config}).DialContext
	}
	if s.Username != "" {
		opts = append(opts, mail.WithUsername(s.Username), mail.WithPassword(s.Password),
			mail.WithOpportunisticSMTPAuth(mail.SMTPAuthPlain, mail.SMTPAuthLogin, mail.SMTPAuthSCRAMSHA256, mail.SMTPAuthCramMD5))
	}
	// The library heeds the context only while it dials, and leaves the connection
	// open when STARTTLS or the login fails. Closing it with ctx mends both.
	return append(opts, mail.WithDialContextFunc(func(dialCtx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(dialCtx, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}))
}
