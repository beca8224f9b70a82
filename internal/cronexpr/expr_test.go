package cronexpr_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered/internal/cronexpr"
)

// checkSlots checks that want are the next slots of e, forward, backward and by
// count. A last entry "never" says that no more follow.
func checkSlots(t *testing.T, e *cronexpr.Expr, after time.Time, layout string, want []string) {
	t.Helper()
	var got []string
	for at := after; len(got) < len(want); {
		next := e.Next(at)
		if next.IsZero() {
			got = append(got, "never")
			break
		}
		if len(got) > 0 {
			assert.Equal(t, at, e.Prev(next))
		}
		got = append(got, next.Format(layout))
		assert.Equal(t, len(got), e.Count(after, next))
		at = next
	}
	assert.Equal(t, want, got)
}

func TestDaysInEachDialect(t *testing.T) {
	after := instant(t, "2030-12-31T23:59:59Z") // 2031 opens on a Wednesday
	for expr, want := range map[string]string{
		"0 0 10 * SAT":       "2031-01-04 2031-01-10 2031-01-11",
		"0 0 */5 * SAT":      "2031-01-11 2031-02-01 2031-03-01",
		"0 0 1-7 * */7":      "2031-01-05 2031-02-02",
		"0 0 * * 3/2":        "2031-01-01 2031-01-03 2031-01-05 2031-01-08",
		"0 0 * * */3":        "2031-01-01 2031-01-04 2031-01-05",
		"0 0 L * 1#1":        "2031-01-06 2031-01-31 2031-02-03 2031-02-28",
		"0 0 LW 5,8 *":       "2031-05-30 2031-08-29",
		"0 0 * * 2L,4#5":     "2031-01-28 2031-01-30 2031-02-25 2031-03-25",
		"0 0 */28 2 7":       "2032-02-01 2032-02-29 2037-02-01",
		"0 0 */31 * 3#2":     "never",
		"@weekly":            "2031-01-05 2031-01-12",
		"@annually":          "2031-01-01 2032-01-01",
		"spring:@midnight":   "2031-01-01 2031-01-02",
		"0 0 0 29 2 *":       "2032-02-29 2036-02-29",
		"0 0 0 31 6 *":       "never",
		"0 0 0 L-1,2 * *":    "2031-01-02 2031-01-30 2031-02-02 2031-02-27",
		"0 0 0 L-29 * ?":     "2031-01-02 2031-03-02 2031-04-01",
		"0 0 0 1W 2,6 ?":     "2031-02-03 2031-06-02",
		"0 0 0 15W 2,6 ?":    "2031-02-14 2031-06-16",
		"0 0 0 L-1W 3,8 ?":   "2031-03-31 2031-08-29",
		"0 0 0 30-2 * ?":     "2031-01-01 2031-01-02 2031-01-30 2031-01-31 2031-02-01",
		"0 0 0 1 11-3/2 ?":   "2031-01-01 2031-03-01 2031-11-01",
		"0 0 0 ? * SAT-MON":  "2031-01-04 2031-01-05 2031-01-06 2031-01-11",
		"0 0 0 1 6 ? */25":   "2045-06-01 2070-06-01",
		"0 0 0 1 6 ? 2199":   "2199-06-01 never",
		"0 0 0 * * ? 2030":   "never",
		"0 0 0 L 2 ? 2100/4": "2100-02-28 2104-02-29",

		"spring:0 0 0 10 * SAT":    "2031-05-10 2032-01-10",
		"spring:0 0 0 29 2 SUN":    "2032-02-29 2060-02-29 2088-02-29 2128-02-29",
		"spring:0 0 0 * * */3":     "2031-01-02 2031-01-05 2031-01-06",
		"spring:0 0 0 * * SUN-MON": "2031-01-05 2031-01-06 2031-01-12",
		"spring:0 0 0 * * SUN/2":   "2031-01-05 2031-01-12",
		"spring:0 0 0 ? * 3#2":     "2031-01-08 2031-02-12",
		"spring:0 0 0 31W 8,9 ?":   "2032-08-31",
		"quartz:0 0 0 31W 8,9 ?":   "2031-08-29 2032-08-31",
		"quartz:0 0 0 ? * 3#2":     "2031-01-14 2031-02-11",
		"quartz:0 0 0 ? * 7L":      "2031-01-25 2031-02-22",
		"quartz:0 0 0 ? * L":       "2031-01-04 2031-01-11",
		"quartz:0 0 0 /20 * ?":     "2031-01-01 2031-01-21 2031-02-01",
	} {
		t.Run(expr, func(t *testing.T) { checkSlots(t, parse(t, expr), after, time.DateOnly, strings.Fields(want)) })
	}
}

func TestClockChanges(t *testing.T) {
	const layout = "02T15:04:05-0700"
	for _, c := range []struct{ name, expr, zone, after, want string }{
		{"a skipped time runs as the gap ends", "0 2 * * *", "America/Los_Angeles", "2025-03-08T12:00:00Z",
			"09T03:00:00-0700 10T02:00:00-0700"},
		{"skipped times share a run with the end of the gap", "*/20 0,30 1-2 * * *", "Europe/London", "2025-03-30T00:00:00Z",
			"30T02:00:00+0100 30T02:00:20+0100"},
		{"a star skips the gap", "*/30 1 * * *", "Europe/London", "2025-03-29T12:00:00Z",
			"31T01:00:00+0100"},
		{"a repeated time runs the first time", "10 1 * * *", "Europe/London", "2025-10-25T12:00:00Z",
			"26T01:10:00+0100 27T01:10:00+0000"},
		{"it does not run when asked between the two", "50 1 * * *", "Europe/London", "2025-10-26T01:05:00Z",
			"27T01:50:00+0000"},
		{"a star runs in both", "@hourly", "Europe/London", "2025-10-25T23:30:00Z",
			"26T01:00:00+0100 26T01:00:00+0000 26T02:00:00+0000"},
		{"the last slot of all can be a repeat", "0 */59 1 26 10 ? 2025", "Europe/London", "2025-10-26T00:30:00Z",
			"26T01:59:00+0100 26T01:00:00+0000 26T01:59:00+0000 never"},
		{"a skipped day", "0 9 * * FRI", "Pacific/Fakaofo", "2011-12-28T00:00:00Z",
			"31T00:00:00+1300 06T09:00:00+1300"},
		{"always in the gap", "* 2 * 3 SUN#2", "America/Chicago", "2025-01-01T00:00:00Z",
			"never"},
		{"the end of a leap year under a yearly rule", "0 12 * * *", "Europe/Paris", "2040-12-30T12:00:00Z",
			"31T12:00:00+0100 01T12:00:00+0100 02T12:00:00+0100 03T12:00:00+0100"},
	} {
		t.Run(c.name, func(t *testing.T) {
			checkSlots(t, parse(t, c.expr), instant(t, c.after).In(zone(t, c.zone)), layout, strings.Fields(c.want))
		})
	}
}

func TestZonePrefixSetsTheClockButNotTheResultsLocation(t *testing.T) {
	e := parse(t, "CRON_TZ=Asia/Tokyo 0 9 * * *")
	assert.Same(t, zone(t, "Asia/Tokyo"), e.Zone())
	assert.Nil(t, parse(t, "0 9 * * *").Zone())
	checkSlots(t, e, instant(t, "2031-06-01T12:00:00Z").In(zone(t, "America/Lima")), time.RFC3339,
		[]string{"2031-06-01T19:00:00-05:00", "2031-06-02T19:00:00-05:00"})
}

func TestFractionsOfASecond(t *testing.T) {
	e, slot := parse(t, "* * * * * *"), instant(t, "2031-06-01T12:00:00Z")
	assert.Equal(t, slot, e.Next(slot.Add(-1)))
	assert.Equal(t, slot.Add(time.Second), e.Next(slot.Add(1)))
	assert.Equal(t, slot, e.Prev(slot.Add(1)))
	assert.Equal(t, slot.Add(-time.Second), e.Prev(slot))
	assert.Equal(t, 1, e.Count(slot.Add(-1), slot))
	assert.Equal(t, 0, e.Count(slot, slot.Add(time.Second-1)))
	assert.Equal(t, 0, e.Count(slot, slot.Add(-time.Hour)))
}

func TestEvery(t *testing.T) {
	e, at := parse(t, "@every 1m30s"), instant(t, "2031-06-01T12:00:00.5Z")
	assert.Equal(t, 90*time.Second, e.Every())
	assert.Zero(t, parse(t, "@hourly").Every())
	checkSlots(t, e, at, "15:04:05.0", []string{"12:01:30.5", "12:03:00.5"})
	assert.Equal(t, 0, e.Count(at, at.Add(90*time.Second-1)))
	assert.Equal(t, 146097*960, e.Count(at, at.AddDate(400, 0, 0)))
}

func TestLongSpans(t *testing.T) {
	berlin := zone(t, "Europe/Berlin")
	from, to := time.Date(2031, 1, 1, 0, 0, 0, 0, berlin), time.Date(2032, 1, 1, 0, 0, 0, 0, berlin)
	assert.Equal(t, 365*86400, parse(t, "* * * * * *").Count(from, to))
	assert.Equal(t, 365, parse(t, "30 2 * * *").Count(from, to))
	assert.Equal(t, 97, parse(t, "0 0 29 2 *").Count(from, from.AddDate(400, 0, 0)))

	once := parse(t, "0 0 0 4 7 ? 1976")
	slot := time.Date(1976, 7, 4, 0, 0, 0, 0, berlin)
	assert.Equal(t, slot, once.Next(time.Time{}.In(berlin)))
	assert.Equal(t, slot, once.Prev(time.Unix(1<<60, 0).In(berlin)))
	assert.Equal(t, 1, once.Count(time.Unix(-1<<60, 0), time.Unix(1<<60, 0)))
	assert.Zero(t, once.Prev(slot))
	assert.Zero(t, parse(t, "0 0 0 30 2 *").Prev(to))
	assert.Zero(t, parse(t, "@daily").Next(instant(t, "9999-12-31T00:00:00Z")))
}

func TestSearchingDoesNotAllocate(t *testing.T) {
	at := instant(t, "2031-03-29T12:00:00Z").In(zone(t, "Europe/Berlin"))
	for _, expr := range []string{"* * * * * *", "30 2 * * *", "0 0 29 2 *", "0 0 0 LW 2 ? 2090"} {
		e := parse(t, expr)
		require.Zero(t, testing.AllocsPerRun(10, func() { e.Count(e.Prev(at), e.Next(at)) }), expr)
	}
}
