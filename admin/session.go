package admin

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tiered-go/tiered/internal/wire"
)

const (
	sessionPath = "/session"
	sessionLife = 12 * time.Hour
	// maxRevoked bounds what signing in and out in a loop can take of memory.
	maxRevoked = 100_000
)

// session is what a cookie stands for. The cookie is signed with the token and does not hold
// it, so every node honours it, across restarts, until it expires or the token changes.
type session struct {
	id      string
	expires int64 // Unix seconds
}

func (s session) cookie(t token) string {
	claim := s.id + "." + strconv.FormatInt(s.expires, 10)
	mac := hmac.New(sha256.New, t.digest[:])
	mac.Write([]byte("tiered session " + claim))
	return claim + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// resume finds the session that one of the cookies stands for. A browser sends several where
// handlers are mounted one below another.
func (g *gate) resume(cookies []*http.Cookie) (caller, error) {
	var s session
	t, err := g.ration(errNoCredentials, func() (token, bool) {
		for _, c := range cookies[:min(len(cookies), 3)] {
			id, rest, _ := strings.Cut(c.Value, ".")
			expires, _, _ := strings.Cut(rest, ".")
			s.id = id
			s.expires, _ = strconv.ParseInt(expires, 10, 64) // a bad number fails the signature
			for _, t := range g.tokens {
				if hmac.Equal([]byte(c.Value), []byte(s.cookie(t))) {
					return t, true
				}
			}
		}
		return token{}, false
	})
	if err != nil {
		return caller{}, err
	}
	if time.Now().Unix() >= s.expires || g.signedOut.has(s) {
		return caller{}, errNoCredentials
	}
	return caller{User: t.user, session: s}, nil
}

// cookieName differs by port, which browsers ignore when they pick cookies, so that signing
// in to one scheduler on a host does not sign out of another.
func cookieName(r *http.Request) string {
	return fmt.Sprintf("tiered_%08x", crc32.ChecksumIEEE([]byte(r.Host)))
}

// sessionCookie has no Path, so a browser confines it to the folder of the URL that set it:
// the API, under whatever prefix the browser sees.
func sessionCookie(r *http.Request, value string, maxAge int) http.Cookie {
	return http.Cookie{
		Name: cookieName(r), Value: value, MaxAge: maxAge, HttpOnly: true, SameSite: http.SameSiteStrictMode,
		// Origin tells of TLS that ended at a proxy.
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	}
}

// revocations holds the sessions that signed out here, until they would have expired.
type revocations struct {
	mu      sync.Mutex
	ended   map[session]bool
	sweepAt int
}

func (v *revocations) has(s session) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.ended[s]
}

func (v *revocations) add(s session) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.ended == nil {
		v.ended = map[session]bool{}
	}
	if len(v.ended) >= v.sweepAt {
		now := time.Now().Unix()
		maps.DeleteFunc(v.ended, func(s session, _ bool) bool { return now >= s.expires })
		v.sweepAt = min(2*len(v.ended), maxRevoked)
	}
	if len(v.ended) < maxRevoked {
		v.ended[s] = true
	}
}

type signedIn struct {
	Cookie http.Cookie `header:"Set-Cookie"`
	Body   wire.Session
}

type signedOut struct {
	Cookie http.Cookie `header:"Set-Cookie"`
}

func (a *api) sessionRoutes() {
	route(a, "GET "+sessionPath, "session", "Say who is asking", a.whoAmI)
	route(a, "POST "+sessionPath, "sign-in", "Trade a token for a cookie", a.signIn)
	route(a, "DELETE "+sessionPath, "sign-out", "End the cookie's session", a.signOut)
}

func (a *api) describe(who caller) wire.Session {
	return wire.Session{
		SignedIn: who.known, Name: who.Name, ReadOnly: who.ReadOnly,
		TokenSignIn: len(a.gate.tokens) > 0, Cookie: who.session != session{},
	}
}

func (a *api) whoAmI(ctx context.Context, _ *struct{}) (*reply[wire.Session], error) {
	return ok(a.describe(callerOf(ctx)))
}

func (a *api) signIn(ctx context.Context, in *struct{ Body wire.SignIn }) (*signedIn, error) {
	r := original(ctx)
	t, err := a.gate.check(in.Body.Token)
	if err != nil {
		a.gate.logRefusal(r, caller{}, err.Error())
		return nil, problem(refusalStatus(err), err.Error())
	}
	s := session{id: rand.Text(), expires: time.Now().Add(sessionLife).Unix()}
	a.log.InfoContext(ctx, "tiered admin: signed in", "user", t.user.Name, "remote", r.RemoteAddr)
	return &signedIn{
		Cookie: sessionCookie(r, s.cookie(t), int(sessionLife.Seconds())),
		Body:   a.describe(caller{User: t.user, known: true, session: s}),
	}, nil
}

func (a *api) signOut(ctx context.Context, _ *struct{}) (*signedOut, error) {
	r := original(ctx)
	if who := callerOf(ctx); who.session != (session{}) {
		a.gate.signedOut.add(who.session)
		a.log.InfoContext(ctx, "tiered admin: signed out", "user", who.Name, "remote", r.RemoteAddr)
	}
	return &signedOut{sessionCookie(r, "", -1)}, nil
}
