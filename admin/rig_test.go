package admin_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/admin"
)

const (
	fullToken = "the-token-with-full-access"
	readToken = "the-token-that-only-reads"
)

// rig calls a handler directly, so that it works in a synctest bubble too.
type rig struct {
	t   *testing.T
	s   *tiered.Scheduler
	h   http.Handler
	log logBuffer
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

func succeed(context.Context) error { return nil }

// newRig starts a scheduler with the job "etl", one ended run of it, and the schedule "nightly".
func newRig(t *testing.T, cfg admin.Config, jobs ...tiered.Job) *rig {
	t.Helper()
	s, err := tiered.New(tiered.Config{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	require.NoError(t, s.Register(append(jobs, tiered.Job{Name: "etl", Run: succeed})...))
	require.NoError(t, s.Start(t.Context()))
	t.Cleanup(func() { require.NoError(t, s.Shutdown(context.WithoutCancel(t.Context()))) })
	_, err = s.Run(t.Context(), "etl")
	require.NoError(t, err)
	require.NoError(t, s.AddSchedule(t.Context(), tiered.Schedule{Name: "nightly", Job: "etl", Cron: "0 2 29 2 *"}))
	r := &rig{t: t, s: s}
	cfg.Logger = slog.New(slog.NewTextHandler(&r.log, nil))
	r.h, err = admin.New(s, cfg)
	require.NoError(t, err)
	return r
}

func withTokens() admin.Config { return admin.Config{Token: fullToken, ReadOnlyToken: readToken} }

func bearer(token string) []string { return []string{"Authorization", "Bearer " + token} }

// request makes "METHOD route" into a request, with pairs of header names and values.
func request(line, body string, headers ...string) *http.Request {
	method, route, _ := strings.Cut(line, " ")
	if !strings.HasPrefix(route, "/") {
		route = "/api/v1/" + route
	}
	req := httptest.NewRequest(method, route, strings.NewReader(body))
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	return req
}

func (r *rig) send(line, body string, headers ...string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r.h.ServeHTTP(w, request(line, body, headers...))
	return w
}

// call is send with full access.
func (r *rig) call(line, body string) *httptest.ResponseRecorder {
	return r.send(line, body, bearer(fullToken)...)
}

// signIn returns the header that a browser would send from then on.
func (r *rig) signIn(token string) []string {
	w := r.send("POST session", `{"token": "`+token+`"}`)
	require.Equal(r.t, http.StatusOK, w.Code, w.Body)
	cookie, _, _ := strings.Cut(w.Header().Get("Set-Cookie"), ";")
	return []string{"Cookie", cookie}
}

func decode[T any](t *testing.T, body io.Reader) (v T) {
	t.Helper()
	require.NoError(t, json.NewDecoder(body).Decode(&v))
	return v
}
