package cronexpr

import (
	"fmt"
	"strings"
	"time"
)

// Describe says in English when the expression fires, such as "at 02:00 every
// day" or "every 15 minutes, Monday to Friday". It is built from the parsed
// values, so a step that does not divide its field is not called an interval.
func (e *Expr) Describe() string {
	if e.every > 0 {
		return describeInterval(e.every)
	}
	if e.never {
		return "never"
	}
	times, listed := e.describeTimes()
	text := times + e.describeDays(listed)
	if e.years != nil {
		text += ", in " + describeValues(e.years.values())
	}
	if e.zone != nil {
		text += " (" + nameOf(e.zone) + ")"
	}
	return text
}

func describeInterval(d time.Duration) string {
	var parts []string
	for _, unit := range []struct {
		size time.Duration
		name string
	}{
		{time.Hour, "hour"}, {time.Minute, "minute"}, {time.Second, "second"},
		{time.Millisecond, "millisecond"}, {time.Microsecond, "microsecond"}, {time.Nanosecond, "nanosecond"},
	} {
		n := int(d / unit.size)
		d %= unit.size
		if d == 0 && parts == nil {
			return every(n, unit.name)
		}
		if n > 0 {
			parts = append(parts, quantity(n, unit.name))
		}
	}
	return "every " + list(parts)
}

// describeTimes covers the second, minute and hour, and reports whether it
// did so with a list of times of day.
func (e *Expr) describeTimes() (text string, listed bool) {
	const maxListed = 4
	hours, minutes, seconds := e.hours.values(), e.minutes.values(), e.seconds.values()
	onTheMinute := e.seconds == 1
	clock := func(h, m, s int) string {
		if onTheMinute {
			return fmt.Sprintf("%02d:%02d", h, m)
		}
		return fmt.Sprintf("%02d:%02d:%02d", h, m, s)
	}
	between := func(first, last int) string {
		return "from " + clock(first, minutes[0], seconds[0]) + " to " + clock(last, e.minutes.max(), e.seconds.max())
	}

	perHour := len(minutes) * len(seconds)
	few := perHour*len(hours) <= maxListed && (len(hours) <= 2 || periodOf(hours, 24) == 0)
	switch step := stepOf(hours); {
	case few, perHour == 1 && step == 0:
		var clocks []string
		for _, h := range hours {
			for _, m := range minutes {
				for _, s := range seconds {
					clocks = append(clocks, clock(h, m, s))
				}
			}
		}
		return "at " + list(clocks), true
	case len(hours) == 1 && len(seconds) == 1 && stepOf(minutes) > 0:
		return every(stepOf(minutes), "minute") + " " + between(hours[0], hours[0]), false
	case perHour > 1:
		return describeEachHour(hours, minutes, seconds, between), false
	case periodOf(hours, 24) == 0:
		return every(step, "hour") + " " + between(hours[0], e.hours.max()), false
	case !onTheMinute:
		return fmt.Sprintf("%s at minute %d, second %d", every(step, "hour"), minutes[0], seconds[0]), false
	case minutes[0] != 0:
		return fmt.Sprintf("%s at minute %d", every(step, "hour"), minutes[0]), false
	default:
		return every(step, "hour"), false
	}
}

// describeEachHour covers times that come more than once in an hour. The
// function between gives the first and last of them in a stretch of hours.
func describeEachHour(hours, minutes, seconds []int, between func(first, last int) string) string {
	text, steady := describeWithinHour(minutes, seconds)
	switch stretches := runs(hours); {
	case len(hours) == 24 && steady:
	case len(hours) == 24:
		text += " of every hour"
	case steady && len(stretches) <= 3:
		var parts []string
		for _, run := range stretches {
			parts = append(parts, between(run[0], run[len(run)-1]))
		}
		text += " " + list(parts)
	case steady:
		text += " during " + labeled("hour", hours)
	default:
		text += " of " + labeled("hour", hours)
	}
	return text
}

// describeWithinHour covers the second and minute, and reports whether they
// keep one rhythm through the whole hour.
func describeWithinHour(minutes, seconds []int) (text string, steady bool) {
	switch period, onTheMinute := periodOf(minutes, 60), len(seconds) == 1 && seconds[0] == 0; {
	case onTheMinute && period > 0:
		return every(period, "minute"), true
	case onTheMinute && isLongProgression(minutes):
		return fmt.Sprintf("%s from minute %d to %d", every(stepOf(minutes), "minute"), minutes[0], minutes[len(minutes)-1]), false
	case onTheMinute:
		return "at " + labeled("minute", minutes), false
	case len(seconds) == 1 && period > 0:
		return every(period, "minute") + " at " + labeled("second", seconds), true
	}
	switch period := periodOf(seconds, 60); {
	case period > 0 && len(minutes) == 60:
		return every(period, "second"), true
	case period > 0:
		return every(period, "second") + " during " + labeled("minute", minutes), false
	case len(minutes) == 60:
		return "at " + labeled("second", seconds) + " of every minute", true
	default:
		return "at " + labeled("second", seconds) + " of " + labeled("minute", minutes), false
	}
}

// describeDays covers both day fields and the month.
func (e *Expr) describeDays(afterList bool) string {
	r := &e.days
	ofMonths, inMonths := " of every month", ""
	if e.months != allMonths {
		names := nameValues(e.months.values(), func(m int) string { return time.Month(m).String() })
		ofMonths, inMonths = " of "+list(names), " in "+list(names)
	}
	anyDate, anyWeekday := r.dates == allMonthDays, r.weekdays == allWeekdays
	if anyDate && anyWeekday || r.either && (anyDate || anyWeekday) {
		if afterList {
			return " every day" + inMonths
		}
		return inMonths
	}

	onDates := " on " + list(r.datePhrases()) + ofMonths
	if r.overflow {
		onDates += " (but not for a Sunday that ends the month)"
	}
	weekly, monthly := r.weekdayPhrases()
	switch {
	case anyWeekday:
		return onDates
	case !anyDate && !r.either:
		for i := range weekly {
			weekly[i] = "a " + weekly[i]
		}
		return onDates + ", if that is " + join(append(weekly, monthly...), "or")
	case anyDate && len(monthly) == 0 && len(weekly) == 1 && r.weekdays.len() > 1:
		return ", " + weekly[0] + inMonths
	}

	var parts []string
	if !anyDate {
		parts = append(parts, onDates)
	}
	if len(weekly) > 0 {
		parts = append(parts, " on "+list(weekly)+inMonths)
	}
	if len(monthly) > 0 {
		parts = append(parts, " on "+list(monthly)+ofMonths)
	}
	return strings.Join(parts, " and")
}

func (r *dayRule) datePhrases() []string {
	fromEnd := func(n int) string {
		switch n {
		case 0:
			return "the last day"
		case 1:
			return "the day before the last day"
		}
		return "the " + ordinal(n) + " day before the last day"
	}
	var parts []string
	if dates := r.dates.values(); isLongProgression(dates) {
		parts = append(parts, fmt.Sprintf("every %s day from the %s to the %s", ordinal(stepOf(dates)), ordinal(dates[0]), ordinal(r.dates.max())))
	} else if len(dates) > 0 {
		parts = nameValues(dates, ordinal)
		parts[0] = "the " + parts[0]
	}
	for _, n := range r.nearDates.values() {
		parts = append(parts, "the weekday nearest the "+ordinal(n))
	}
	for _, n := range r.fromEnd.values() {
		parts = append(parts, fromEnd(n))
	}
	for _, n := range r.nearFromEnd.values() {
		if n == 0 {
			parts = append(parts, "the last weekday")
		} else {
			parts = append(parts, "the weekday nearest "+fromEnd(n))
		}
	}
	return parts
}

// weekdayPhrases returns the days that come every week, and those that come once a month.
func (r *dayRule) weekdayPhrases() (weekly, monthly []string) {
	name := func(n int) string { return time.Weekday(n % 7).String() }
	// Start the week on Monday, or earlier if that keeps a run of days in one piece.
	start := int(time.Monday) + 7
	for start > 1 && r.weekdays.has(start%7) && r.weekdays.has((start-1)%7) {
		start--
	}
	weeks := r.weekdays | r.weekdays<<7 | r.weekdays<<14
	weekly = nameValues(weeks.from(start).below(start+7).values(), name)

	for _, n := range r.nth.values() {
		monthly = append(monthly, "the "+[...]string{"first", "second", "third", "fourth", "fifth"}[n/7]+" "+name(n))
	}
	for _, n := range r.last.values() {
		monthly = append(monthly, "the last "+name(n))
	}
	return weekly, monthly
}
