package main

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered/client"
)

func TestACustomersSchedulesOutlastARestart(t *testing.T) {
	const token = "a-token-for-the-tests"
	db := filepath.Join(t.TempDir(), "service.db")
	start := func() (addr string, stop func()) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		served := make(chan error, 1)
		go func() { served <- serve(ctx, listener, db, token) }()
		return listener.Addr().String(), func() {
			cancel()
			require.NoError(t, <-served)
		}
	}

	addr, stop := start()
	customer := exec.CommandContext(t.Context(), "go", "run", "./customer", "-addr", addr, "-name", "acme")
	customer.Env = append(os.Environ(), "TIERED_TOKEN="+token)
	out, err := customer.CombinedOutput()
	stop()
	require.NoError(t, err, string(out))
	assert.Contains(t, string(out), "orders of acme from the beginning")

	addr, stop = start()
	defer stop()
	c, err := client.New(addr, client.Config{Token: token})
	require.NoError(t, err)
	sc, err := c.Schedule(t.Context(), "acme/weekly")
	require.NoError(t, err)
	assert.Equal(t, "report", sc.Job)
}
