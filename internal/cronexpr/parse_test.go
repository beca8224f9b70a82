package cronexpr_test

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered/internal/cronexpr"
)

func parse(t testing.TB, expr string) *cronexpr.Expr {
	t.Helper()
	e, err := cronexpr.Parse(expr)
	require.NoError(t, err)
	return e
}

func zone(t testing.TB, name string) *time.Location {
	t.Helper()
	loc, err := cronexpr.LoadZone(name)
	require.NoError(t, err)
	return loc
}

func instant(t testing.TB, text string) time.Time {
	t.Helper()
	at, err := time.Parse(time.RFC3339Nano, text)
	require.NoError(t, err)
	return at
}

func TestErrorsNameTheFieldAndTheFix(t *testing.T) {
	for expr, want := range map[string]string{
		"":                               "it has 0 fields; give 5",
		"0 3 * *":                        "it has 4 fields",
		"0 0 3 * * ? 2030 x":             "it has 8 fields",
		"unix:0 0 3 * * *":               "Unix takes 5 (minute,",
		"spring:0 0 3 * * ? 2030":        "Spring takes 6 (second,",
		"quartz:0 3 * * ?":               "or 7 with a year",
		"61 0 3 * * *":                   `second field "61": 61 is out of range; use 0 to 59`,
		"0 24 * * *":                     `hour field "24": 24 is out of range; use 0 to 23`,
		"0 99999999999999999999 * * *":   "out of range; use 0 to 23",
		"0 +3 * * *":                     `"+3" is not a value`,
		"0 ٣ * * *":                      "is not a value",
		"0 1, 2 * * *":                   "remove the stray comma, or the blank beside it",
		"0 3- * * *":                     `hour field "3-": a value is missing`,
		"/5 * * * *":                     `minute field "/5": a value is missing`,
		"*/ * * * *":                     "a step of 1 or more",
		"*/2/3 * * * *":                  "a step of 1 or more",
		"0 23-4 * * *":                   "write 23,0-4",
		"0 3 * * SAT-SUN":                "write 6-7,0",
		"0 3 * * tuesday":                "write TUE",
		"0 3 * MON *":                    `month field "MON": "MON" is not a value; use 1 to 12, or JAN to DEC`,
		"0 3 ? * MON":                    "write *, or check the number of fields",
		"0 3 31 4,6 *":                   "write L for the last day",
		"0 3 12W * *":                    "put a second field in front",
		"0 3 * * THUL":                   "write 4L",
		"0 3 * * L":                      "must follow a day",
		"0 3 * * 2#9":                    "a number from 1 to 5",
		"0 0 3 L-31 * ?":                 "L-n with n from 0 to 30",
		"0 0 3 L2 * *":                   "L-n with n from 1 to 30",
		"0 0 3 1-5W * *":                 "W must follow one day",
		"spring:0 0 3 L-2W * ?":          "only Quartz has L-nW",
		"quartz:0 0 3 * * *":             "? in exactly one",
		"quartz:0 0 3 ? * ?":             "? in exactly one",
		"quartz:0 0 3 ? * 0":             "use 1 to 7",
		"quartz:0 0 */24 * * ?":          "may not exceed 23",
		"quartz:0 0 3 ? * 2#1,4":         "may not stand in a list",
		"quartz:0 0 3 ? * 2-FRI":         "use two names",
		"quartz:0 0 3 1 FEB/2 ?":         "a step after a name has no effect",
		"0 0 3 * * ? 2200":               `year field "2200": 2200 is out of range; use 1970 to 2199`,
		"0 0 3 * * ? 2041-2039":          "write 2039-2041",
		"@":                              "unknown macro",
		"@fortnightly":                   "use @yearly,",
		"@reboot":                        "when your program starts",
		"@daily 03:00":                   `write the fields, as in "0 0 * * *"`,
		"quartz:@daily":                  "drop the prefix quartz:",
		"spring:@every 1h":               "drop the prefix spring:",
		"@every":                         "a positive interval",
		"@every 0s":                      "a positive interval",
		"@every -1m":                     "a positive interval",
		"@every 2d":                      `or 24h, not "2d"`,
		"@every 1 30m":                   "a positive interval",
		"vixie:0 3 * * *":                `unknown prefix "vixie:"`,
		"unix:spring:0 3 * * *":          "a dialect twice",
		"TZ=":                            "the time zone is empty",
		"TZ=UTC":                         "it has 0 fields",
		"TZ=UTC CRON_TZ=UTC 0 3 * * *":   "a time zone twice",
		"CRON_TZ=Mars/Olympus 0 3 * * *": `unknown time zone "Mars/Olympus"`,
		"0 3 * * \x1b[2J":                `"\x1b[2J" is not a value`,
	} {
		_, err := cronexpr.Parse(expr)
		assert.ErrorContains(t, err, want, expr)
	}
}

func TestLengthIsBounded(t *testing.T) {
	parse(t, strings.Repeat("1,", 1000)+"2 * * * *")
	_, err := cronexpr.Parse(strings.Repeat("1,", 1<<20) + "2 * * * *")
	require.ErrorContains(t, err, "the limit is 2048")
	assert.Less(t, len(err.Error()), 200)
}

func TestAmbiguityIsRefusedWithEachReading(t *testing.T) {
	for expr, want := range map[string][]string{
		"0 0 12 ? * 2":    {`"at 12:00 on Tuesday" to Spring`, `"at 12:00 on Monday" to Quartz`, "spring:", "quartz:"},
		"0 0 7 ? * 4L":    {"last Thursday", "last Wednesday"},
		"0 0 7 20 * TUE":  {"if that is a Tuesday", `and on Tuesday" to robfig/cron`, "spring:", `write "0 7 20 * TUE"`},
		"0 0 7 */2 * TUE": {"to Spring", "to robfig/cron", "one schedule for each day field"},
		"5 0 7 * * */3":   {"to Spring", "to robfig/cron", "list the days by name"},
		"0 0 7 30W * ?":   {"a Sunday that ends the month", "to Quartz"},
	} {
		_, err := cronexpr.Parse(expr)
		require.ErrorContains(t, err, "ambiguous", expr)
		for _, part := range want {
			assert.ErrorContains(t, err, part)
		}
		parse(t, "spring:"+expr)
	}
}

func TestNoPrefixIsNeededWhereDialectsAgree(t *testing.T) {
	for expr, dialect := range map[string]string{
		"0 */1 * * * ?":     "quartz:",
		"0/3 * * * * *":     "spring:",
		"0 0 0-3 * * ?":     "quartz:",
		"0 0 7 ? * TUE-THU": "quartz:",
		"0 0 7 ? * 1-7":     "quartz:", // every day, however they are numbered
		"0 0 7 30W JAN ?":   "quartz:", // the 30th never ends January
		"0 0 7 * * 2":       "spring:", // Quartz needs a ?
		"0 0 7 ? * 0":       "spring:", // Quartz has no day 0
		"0 0 7 L * FRI":     "spring:", // robfig/cron has no L
		"0 0 23-1 ? * 2":    "quartz:", // only Quartz wraps
		"0 0 7 ? * 2 *":     "quartz:",
		"0 7 */2 * TUE":     "unix:",
		"0 0 7 1-31 * 0-6":  "spring:",
		"0 0 7 ? * SAT,SUN": "quartz:",
	} {
		assert.Equal(t, parse(t, dialect+expr).Describe(), parse(t, expr).Describe(), expr)
	}
}

func TestStringIsTidyAndParsesBack(t *testing.T) {
	for expr, want := range map[string]string{
		"\t0  3 *\u00a0* mon-Fri\r\n":               "0 3 * * MON-FRI",
		" Quartz : 0 0 3 lw * ? ":                   "quartz:0 0 3 LW * ?",
		"tz=europe/oslo @Daily":                     "CRON_TZ=Europe/Oslo @daily",
		`SPRING:cron_tz = "asia/seoul" 0 0 3 ? * 2`: "CRON_TZ=Asia/Seoul spring:0 0 3 ? * 2",
		"CRON_TZ=Etc/GMT+3\tunix:0 3 * * *":         "CRON_TZ=Etc/GMT+3 unix:0 3 * * *",
		"CRON_TZ=Local 0 3 * * *":                   "CRON_TZ=Local 0 3 * * *",
		"@EVERY 90M":                                "@every 1h30m",
		"@every 1 h 10 s":                           "@every 1h0m10s",
		"@every 3600s":                              "@every 1h",
		"@every 10m":                                "@every 10m",
		"@every 0.25s":                              "@every 250ms",
	} {
		e := parse(t, expr)
		assert.Equal(t, want, e.String())
		assert.Equal(t, e, parse(t, e.String()))
	}
}

func FuzzParse(f *testing.F) {
	for _, expr := range []string{
		"*/5 1-4 L,3 jan-jun 2#3", "0 0 7 ? * 2", "quartz:50-5/3 /7 3 L-4W * ? */3", "spring:0 0 3 30W 2 SUN-TUE,5L",
		"CRON_TZ=Pacific/Apia @hourly", "@every 1h 5m", "TZ=", ", * * * * *", "* 2 * 3 SUN#2", "0 0 0 30 2 ?",
	} {
		f.Add(expr, int64(1_800_000_000))
	}
	f.Add("@yearly", int64(-62135596801))
	f.Add("* * * * *", int64(253402300799))
	loc := zone(f, "America/New_York")

	f.Fuzz(func(t *testing.T, expr string, seconds int64) {
		e, err := cronexpr.Parse(expr)
		if err != nil {
			require.NotContains(t, err.Error(), "\x1b")
			return
		}
		require.Equal(t, e, parse(t, e.String()))
		require.NotEmpty(t, e.Describe())

		after := time.Unix(seconds%300_000_000_000, 0).In(loc)
		next := e.Next(after)
		if next.IsZero() {
			return
		}
		require.True(t, next.After(after))
		require.Equal(t, 1, e.Count(after, next))
		require.Equal(t, 0, e.Count(after, next.Add(-1)))
		if following := e.Next(next); !following.IsZero() {
			require.Equal(t, next, e.Prev(following))
		}
	})
}
