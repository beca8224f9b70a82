package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	if os.Getenv(fileVariable) != "" {
		main()
		return
	}
	m.Run()
}

func TestAKilledCrawlerFetchesNoFinishedPageAgain(t *testing.T) {
	var out strings.Builder
	require.NoError(t, show(t.Context(), &out))
	assert.Regexp(t, `with [1-9]\d articles finished`, out.String())
	assert.Contains(t, out.String(), "Pages crawled: 90. Finished articles fetched again: 0.")
	assert.Contains(t, out.String(), "Fetches from the cursor on: 14,")
}
