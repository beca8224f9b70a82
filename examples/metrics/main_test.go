package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAScrapeHasAllThatTheRulesUse(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- serve(ctx, listener) }()
	defer func() {
		cancel()
		assert.NoError(t, <-served)
	}()

	var scrape string
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		resp, err := http.Get("http://" + listener.Addr().String() + "/metrics")
		require.NoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		scrape = string(body)
		assert.Contains(t, scrape, "\ntiered_healthy 1\n")
		assert.Contains(t, scrape, `tiered_job_failing{tiered_job_name="invoices"} 1`)
		assert.Regexp(t, `tiered_runs_total{tiered_job_name="orders",tiered_run_state="succeeded"} [1-9]`, scrape)
	}, time.Minute, 20*time.Millisecond)

	rules, err := os.ReadFile("rules.yml")
	require.NoError(t, err)
	names := regexp.MustCompile(`tiered_\w+`).FindAllString(string(rules), -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		assert.Regexp(t, `\b`+name+`\b`, scrape)
	}

	problems, err := promlint.New(strings.NewReader(scrape)).Lint()
	require.NoError(t, err)
	assert.Empty(t, problems)
}
