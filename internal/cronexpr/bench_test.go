package cronexpr_test

import (
	"strings"
	"testing"
	"time"

	"github.com/robfig/cron/v3"
	"github.com/stretchr/testify/require"

	"github.com/tiered-go/tiered/internal/cronexpr"
)

// BenchmarkNext asks from times spread over a year, beside robfig/cron.
func BenchmarkNext(b *testing.B) {
	for _, name := range []string{"UTC", "America/New_York"} {
		var times [256]time.Time
		for i := range times {
			times[i] = time.Unix(1_800_000_000+int64(i)*123_187, 0).In(zone(b, name))
		}
		for _, expr := range []string{
			"* * * * * *", "0 */5 * * * *", "0 0 * * * *", "0 0 2 * * *", "0 30 9 * * MON-FRI",
			"0 0 0 1 * *", "0 0 0 15 * *", "0 0 0 1 1 *", "0 0 0 29 2 *",
		} {
			theirs, err := withSeconds.Parse(expr)
			require.NoError(b, err)
			run := func(lib string, s cron.Schedule) {
				b.Run(strings.ReplaceAll("zone="+name+",expr="+expr, "/", ":")+"/lib="+lib, func(b *testing.B) {
					b.ReportAllocs()
					for i := 0; b.Loop(); i++ {
						s.Next(times[i%len(times)])
					}
				})
			}
			run("robfig", theirs)
			run("tiered", parse(b, expr))
		}
	}
}

func BenchmarkPrevAcrossDecades(b *testing.B) {
	e := parse(b, "CRON_TZ=Europe/Berlin spring:0 0 0 29 2 SUN")
	for b.Loop() {
		e.Prev(time.Unix(1_900_000_000, 0))
	}
}

func BenchmarkCountAYearOfSeconds(b *testing.B) {
	e, from := parse(b, "CRON_TZ=Europe/Berlin * * * * * MON-FRI"), time.Unix(1_800_000_000, 0)
	for b.Loop() {
		e.Count(from, from.AddDate(1, 0, 0))
	}
}

func BenchmarkParse(b *testing.B) {
	for _, expr := range []string{"30 2 * * MON-FRI", "0 30 2 * * *", "TZ=UTC 0 30 2 ? * MON"} {
		b.Run(expr, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := cronexpr.Parse(expr); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
