package alert_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered"
	"github.com/tiered-go/tiered/alert"
)

type request struct {
	http.Header
	body []byte
}

// receiver serves reply on loopback, at an address with a secret in it.
func receiver(t *testing.T, reply http.HandlerFunc) (url string, got <-chan request) {
	requests := make(chan request, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		assert.Equal(t, "POST application/json", r.Method+" "+r.Header.Get("Content-Type"))
		requests <- request{r.Header, body}
		reply(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL + "/hooks/s3cret", requests
}

func accept(http.ResponseWriter, *http.Request) {}

// The secret of the example that the Standard Webhooks libraries test against.
const exampleKey = "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"

func signature(t *testing.T, id, timestamp string, body []byte) string {
	key, err := base64.StdEncoding.DecodeString(exampleKey)
	require.NoError(t, err)
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%s.%s", id, timestamp, body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

func TestWebhookIsSignedAndRetriedUnderOneID(t *testing.T) {
	require.Equal(t, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
		signature(t, "msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", []byte(`{"test": 2432232314}`)))
	statuses := make(chan int, 2)
	statuses <- http.StatusTooManyRequests
	statuses <- http.StatusNoContent
	url, got := receiver(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(<-statuses)
	})
	hook := alert.Webhook{URL: " " + url + "\n", Secret: "whsec_" + exampleKey + "\r\n"}
	id := start(t, alert.Config{To: map[string]alert.Sender{"hook": hook}}, fickle("etl")).fail("etl")

	var stamps []int
	for _, r := range []request{<-got, <-got} {
		var payload struct {
			Type, Subject, Text string
			Timestamp           time.Time
			Data                alert.Message
		}
		require.NoError(t, json.Unmarshal(r.body, &payload))
		assert.Equal(t, "job.failed", payload.Type)
		assert.Equal(t, "etl failed", payload.Subject)
		assert.Contains(t, payload.Text, "boom")
		assert.NotZero(t, payload.Timestamp)
		assert.Equal(t, id, payload.Data.Run.ID)
		assert.Regexp(t, `^\w+$`, payload.Data.ID)
		assert.Equal(t, payload.Data.ID, r.Get("webhook-id"))
		assert.Equal(t, signature(t, payload.Data.ID, r.Get("webhook-timestamp"), r.body), r.Get("webhook-signature"))
		stamp, err := strconv.Atoi(r.Get("webhook-timestamp"))
		require.NoError(t, err)
		stamps = append(stamps, stamp)
	}
	assert.Greater(t, stamps[1], stamps[0], "each attempt is signed afresh")
}

func TestRepliesDecideOnRetries(t *testing.T) {
	inAnHour := time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)
	for _, test := range []struct {
		status           int
		retryAfter, body string
		permanent        bool
		delay            time.Duration
		says             string
	}{
		{status: 500, says: "500 Internal Server Error"},
		{status: 404, body: "Cannot POST /hooks/s3cret", says: "404"},
		{status: 302, says: "302"},
		{status: 400, body: "invalid_payload", permanent: true, says: "invalid_payload"},
		{status: 410, permanent: true, says: "410"},
		{status: 429, retryAfter: "120", delay: 2 * time.Minute, says: "429"},
		{status: 503, retryAfter: inAnHour, delay: time.Hour, says: "503"},
		{status: 503, retryAfter: "soon", says: "503"},
	} {
		t.Run(fmt.Sprint(test.status, " ", test.delay), func(t *testing.T) {
			url, got := receiver(t, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Retry-After", test.retryAfter)
				w.Header().Set("Location", "/login")
				w.WriteHeader(test.status)
				fmt.Fprint(w, test.body)
			})
			err := alert.Slack{URL: url}.Send(t.Context(), alert.Message{Kind: alert.Failed, Job: "etl"})
			require.ErrorContains(t, err, test.says)
			assert.NotContains(t, err.Error(), "s3cret")
			assert.Equal(t, test.permanent, tiered.IsPermanent(err))
			delay, _ := tiered.RetryDelay(err)
			assert.Equal(t, test.delay, delay.Round(2*time.Minute))
			assert.Len(t, got, 1)
		})
	}
}

func TestABrokenConnectionKeepsTheURLSecret(t *testing.T) {
	url, _ := receiver(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	err := alert.Slack{URL: url}.Send(t.Context(), alert.Message{})
	require.ErrorContains(t, err, "posting to 127.0.0.1")
	assert.NotContains(t, err.Error(), "s3cret")
	assert.False(t, tiered.IsPermanent(err))
}

func slackText(t *testing.T, m alert.Message) string {
	url, got := receiver(t, accept)
	require.NoError(t, alert.Slack{URL: url}.Send(t.Context(), m))
	var payload struct{ Text string }
	require.NoError(t, json.Unmarshal((<-got).body, &payload))
	return payload.Text
}

func TestSlackKeepsErrorTextInsideCode(t *testing.T) {
	m := hostileMessage(t)
	text := slackText(t, m)
	assert.Regexp(t, "^:red_circle: `[^`<>\n]+`\n```\n[^`<>]+\n```\n<[^<>|]+\\|Open the dashboard>$", text)
	assert.Contains(t, text, "&lt;!channel&gt; @here")
	assert.Contains(t, text, "<"+m.Link+"|")
}

func TestSlackFitsALongMessageInOne(t *testing.T) {
	text := slackText(t, messageOf(t, tiered.Job{Name: "wide", Run: func(ctx context.Context) error {
		var tasks []tiered.Task
		for i := range 30 {
			tasks = append(tasks, tiered.Task{Name: strconv.Itoa(i), Run: failWith(strings.Repeat("é<", 500))})
		}
		return tiered.Fork(ctx, tasks...)
	}}))
	assert.Less(t, utf8.RuneCountInString(text), 4000)
	assert.Regexp(t, "(é|&lt;)…\n```\n<", text)
}
