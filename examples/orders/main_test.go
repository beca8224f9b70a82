package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	if os.Getenv(dirVariable) != "" {
		main()
		return
	}
	m.Run()
}

func TestAnOrderKilledMidChargeIsChargedOnce(t *testing.T) {
	var out strings.Builder
	require.NoError(t, show(&out))
	text := out.String()
	assert.Contains(t, text, "Charges in the provider's ledger: 1\n")
	assert.Contains(t, text, "run 1 of order: succeeded")
	for _, step := range []string{"reserve:", "charge:", "repair:", "ship: on its way, paid by receipt-1", "notice:"} {
		assert.Equal(t, 1, strings.Count(text, "  "+step), step)
	}
}
