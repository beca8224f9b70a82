package cronexpr_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/robfig/cron/v3"
	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered/internal/cronexpr"
)

const seed = 20310330

var withSeconds = cron.NewParser(cron.Second | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow)

func randomField(r *rand.Rand, least, most int) string {
	if r.IntN(3) == 0 {
		return "*"
	}
	items := make([]string, 1+r.IntN(2))
	for i := range items {
		from := least + r.IntN(most-least+1)
		to, step := from+r.IntN(most-from+1), 2+r.IntN(most/2)
		items[i] = []string{
			strconv.Itoa(from),
			fmt.Sprintf("%d-%d", from, to),
			fmt.Sprintf("%d-%d/%d", from, to, step),
			fmt.Sprintf("%d/%d", from, step),
			fmt.Sprintf("*/%d", step),
		}[r.IntN(5)]
	}
	return strings.Join(items, ",")
}

// Away from clock changes, six fields mean what they mean to robfig/cron, or are refused.
func TestAgreesWithRobfig(t *testing.T) {
	r := rand.New(rand.NewPCG(seed, 1))
	zones := []*time.Location{time.UTC, zone(t, "Asia/Kolkata"), time.FixedZone("", -9*3600-1800)}
	compared := 0
	for range 4000 {
		expr := strings.Join([]string{
			randomField(r, 0, 59), randomField(r, 0, 59), randomField(r, 0, 23),
			randomField(r, 1, 31), randomField(r, 1, 12), randomField(r, 0, 6),
		}, " ")
		e, err := cronexpr.Parse(expr)
		if err != nil {
			require.ErrorContains(t, err, "ambiguous")
			continue
		}
		theirs, err := withSeconds.Parse(expr)
		require.NoError(t, err)
		for range 4 {
			at := time.Unix(r.Int64N(1<<32), r.Int64N(1e9)).In(zones[r.IntN(len(zones))])
			if want := theirs.Next(at); !want.IsZero() {
				require.Equal(t, want, e.Next(at), "%q after %v", expr, at)
				compared++
			}
		}
	}
	require.Greater(t, compared, 5000)
}

// walkClock finds slots as a cron daemon does, by waking every minute.
func walkClock(spec *cron.SpecSchedule, fixed bool, from, to time.Time) []time.Time {
	wall := func(t time.Time) time.Time {
		_, offset := t.Zone()
		return t.Add(time.Duration(offset) * time.Second).UTC()
	}
	matches := func(w time.Time) bool {
		return spec.Minute>>w.Minute()&(spec.Hour>>w.Hour())&(spec.Dow>>w.Weekday())&1 != 0
	}
	var slots []time.Time
	handled := wall(from)
	for now := from.Add(time.Minute); !now.After(to); now = now.Add(time.Minute) {
		due := !fixed && matches(wall(now))
		for fixed && handled.Before(wall(now)) {
			handled = handled.Add(time.Minute)
			due = due || matches(handled)
		}
		if due {
			slots = append(slots, now)
		}
	}
	return slots
}

func TestAgreesWithAWalkRoundClockChanges(t *testing.T) {
	r := rand.New(rand.NewPCG(seed, 2))
	for _, c := range []struct {
		zone string
		year int
	}{
		{"America/New_York", 2027}, {"Europe/Dublin", 2044}, {"Australia/Lord_Howe", 2029}, {"America/Havana", 2026},
		{"America/Asuncion", 2019}, {"Antarctica/Troll", 2030}, {"Africa/Casablanca", 2023}, {"Pacific/Chatham", 2096},
		{"Pacific/Apia", 2011}, {"Pacific/Kwajalein", 1969}, {"Asia/Pyongyang", 2018}, {"America/Ciudad_Juarez", 2022},
	} {
		changes := 0
		for noon := time.Date(c.year, 1, 1, 12, 0, 0, 0, zone(t, c.zone)); noon.Year() == c.year; noon = noon.Add(24 * time.Hour) {
			_, before := noon.Zone()
			if _, after := noon.Add(24 * time.Hour).Zone(); before == after {
				continue
			}
			changes++
			for range 25 {
				hours := []string{randomField(r, 0, 23), randomField(r, 0, 3), "23"}[r.IntN(3)]
				checkAgainstWalk(t, r, randomField(r, 0, 59), hours, noon.Add(-24*time.Hour), noon.Add(72*time.Hour))
			}
		}
		require.Positive(t, changes, c.zone)
	}
}

func checkAgainstWalk(t *testing.T, r *rand.Rand, minutes, hours string, from, to time.Time) {
	t.Helper()
	expr := minutes + " " + hours + " * * " + []string{"*", "*", "0", "1-5", "5,6"}[r.IntN(5)]
	spec, err := cron.ParseStandard(expr)
	require.NoError(t, err)
	slots := walkClock(spec.(*cron.SpecSchedule), minutes[0] != '*' && hours[0] != '*', from, to)

	e := parse(t, expr)
	var got []time.Time
	for at := e.Next(from); !at.After(to) && len(got) <= len(slots); at = e.Next(at) {
		got = append(got, at)
	}
	require.Equal(t, slots, got, "%q in %v from %v", expr, from.Location(), from)

	for range 60 {
		at := from.Add(time.Duration(1+r.IntN(int(to.Sub(from)/time.Minute))) * time.Minute)
		where := fmt.Sprintf("%q in %v at %v", expr, from.Location(), at)
		earlier, isSlot := slices.BinarySearchFunc(slots, at, time.Time.Compare)
		if earlier > 0 {
			require.Equal(t, slots[earlier-1], e.Prev(at), where)
		}
		if isSlot {
			earlier++
		}
		if earlier < len(slots) {
			require.Equal(t, slots[earlier], e.Next(at), where)
		}
		require.Equal(t, earlier, e.Count(from, at), where)
		require.Equal(t, len(slots)-earlier, e.Count(at, to), where)
	}
}

// Each form of L, W and # picks the days that its definition does, in months of every shape.
func TestDayRulesAgreeWithTheirDefinitions(t *testing.T) {
	length := func(d time.Time) int { return d.AddDate(0, 1, -d.Day()).Day() }
	nearest := func(d time.Time, target int) bool {
		best := 0
		for day := 1; day <= length(d); day++ {
			weekday := (int(d.Weekday()) + 35 + day - d.Day()) % 7
			if weekday%6 != 0 && (best == 0 || (day-target)*(day-target) < (best-target)*(best-target)) {
				best = day
			}
		}
		return target >= 1 && target <= length(d) && d.Day() == best
	}
	rules := map[string]func(time.Time) bool{}
	for _, n := range []int{0, 1, 2, 14, 27, 28, 29, 30} {
		rules[fmt.Sprintf("L-%d * ?", n)] = func(d time.Time) bool { return d.Day() == length(d)-n }
		rules[fmt.Sprintf("L-%dW * ?", n)] = func(d time.Time) bool { return nearest(d, length(d)-n) }
		rules[fmt.Sprintf("%dW * ?", n+1)] = func(d time.Time) bool { return nearest(d, n+1) }
	}
	for weekday := range time.Weekday(7) {
		rules[fmt.Sprintf("? * %dL", weekday+1)] = func(d time.Time) bool {
			return d.Weekday() == weekday && d.AddDate(0, 0, 7).Month() != d.Month()
		}
		n := 1 + int(weekday)%5
		rules[fmt.Sprintf("? * %d#%d", weekday+1, n)] = func(d time.Time) bool {
			return d.Weekday() == weekday && (d.Day()+6)/7 == n
		}
	}

	start := time.Date(1955, 1, 1, 0, 0, 0, 0, time.UTC)
	end := start.AddDate(28, 0, 0)
	for days, matches := range rules {
		e := parse(t, "quartz:0 0 0 "+days)
		last, count := start.Add(-1), 0
		for d := start; d.Before(end); d = d.Add(24 * time.Hour) {
			if matches(d) {
				require.Equal(t, d, e.Next(last), days)
				last = d
				count++
			}
		}
		require.Equal(t, count, e.Count(start.Add(-1), end.Add(-1)), days)
	}
}

// The cases in which docs/migrating.md says that five fields differ from robfig/cron's.
func TestAdviceForRobfigUsersKeepsTheirMeaning(t *testing.T) {
	for theirs, ours := range map[string]string{
		"0 0 */2 * MON": "0 0 1-31/2 * MON",
		"0 0 * * 1/2":   "0 0 * * 1-6/2",
		"0 0 * * ?":     "0 0 * * *",
	} {
		spec, err := cron.ParseStandard(theirs)
		require.NoError(t, err)
		e, at := parse(t, ours), instant(t, "2031-01-01T00:00:00Z")
		for range 100 {
			require.Equal(t, spec.Next(at), e.Next(at), theirs)
			at = e.Next(at)
		}
	}
}
