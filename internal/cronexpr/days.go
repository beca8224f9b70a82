package cronexpr

import (
	"iter"
	"math/bits"
	"time"
)

// dayRule is the day-of-month and day-of-week fields together. Weekdays count
// from Sunday as 0, whatever the dialect calls them.
type dayRule struct {
	dates       set // 15
	fromEnd     set // L as 0, L-3 as 3
	nearDates   set // 15W
	nearFromEnd set // LW as 0, L-3W as 3

	weekdays set // FRI
	last     set // FRIL
	nth      set // FRI#2, as 7*(2-1) + Friday

	either   bool // a day need match only one of the two fields
	overflow bool // as in Spring, nW gives no day where the nth is a Sunday that ends the month
}

// shape is all that a dayRule needs to know of a month.
type shape struct {
	length int
	first  int // the weekday of the 1st
}

var monthLengths = [...]int{1: 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}

func monthLength(year int, month time.Month) int {
	if month == time.February && year%4 == 0 && (year%100 != 0 || year%400 == 0) {
		return 29
	}
	return monthLengths[month]
}

// shapes yields every shape that one of the given months can have.
func shapes(months set) iter.Seq[shape] {
	return func(yield func(shape) bool) {
		for rest := monthLengthsOf(months); rest != 0; rest &= rest - 1 {
			for first := range 7 {
				if !yield(shape{rest.min(), first}) {
					return
				}
			}
		}
	}
}

func monthLengthsOf(months set) set {
	var lengths set
	for rest := months; rest != 0; rest &= rest - 1 {
		lengths.add(monthLengths[rest.min()])
	}
	if months.has(int(time.February)) {
		lengths.add(29)
	}
	return lengths
}

func (r *dayRule) plainDates() bool    { return r.fromEnd|r.nearDates|r.nearFromEnd == 0 }
func (r *dayRule) plainWeekdays() bool { return r.last|r.nth == 0 }

// in returns the days of a month that match.
func (r *dayRule) in(m shape) set {
	byDate, byWeekday := r.dates, m.on(r.weekdays)
	if !r.plainDates() {
		byDate |= m.countBack(r.fromEnd) |
			m.nearestWeekdays(r.nearDates, r.overflow) |
			m.nearestWeekdays(m.countBack(r.nearFromEnd), false)
	}
	if !r.plainWeekdays() {
		byWeekday |= m.on(r.last).from(m.length - 6)
		for start := 0; start < m.length; start += 7 {
			byWeekday |= m.on(r.nth >> start & allWeekdays).from(start + 1).below(start + 8)
		}
	}
	if r.either {
		return (byDate | byWeekday) & m.all()
	}
	return byDate & byWeekday & m.all()
}

// same reports whether two rules pick the same days in the given months.
func (r *dayRule) same(other *dayRule, months set) bool {
	if *r == *other {
		return true
	}
	for m := range shapes(months) {
		if r.in(m) != other.in(m) {
			return false
		}
	}
	return true
}

func (m shape) all() set { return allMonthDays.below(m.length + 1) }

// on returns the days, up to the 35th, that fall on the given weekdays.
func (m shape) on(weekdays set) set {
	const fiveWeeks = 1<<1 | 1<<8 | 1<<15 | 1<<22 | 1<<29
	firstWeek := (weekdays | weekdays<<7) >> uint(m.first) & allWeekdays
	return firstWeek * fiveWeeks
}

// countBack turns distances from the last day into days.
func (m shape) countBack(distances set) set {
	return set(bits.Reverse64(uint64(distances))) >> (63 - m.length) & m.all()
}

// nearestWeekdays moves each day that is on a weekend to the nearest day of
// the same month that is not.
func (m shape) nearestWeekdays(days set, overflow bool) set {
	days &= m.all()
	saturdays, sundays := days&m.on(1<<time.Saturday), days&m.on(1<<time.Sunday)
	moved := days&^(saturdays|sundays) | saturdays>>1 | sundays<<1
	if saturdays.has(1) {
		moved.add(3)
	}
	if sundays.has(m.length) && !overflow {
		moved.add(m.length - 2)
	}
	return moved & m.all()
}
