package cronexpr

import "time"

// This file applies Vixie cron's rules for clock changes. An expression whose
// minute or hour starts with * fires whenever the wall clock matches. Any
// other fires when the clock first reaches or passes a matching reading, so a
// skipped time runs as the gap ends and a repeated one does not run again.

// maxShift exceeds the difference between any two offsets of a zone. Some
// have crossed the date line.
const maxShift = 2 * day

// span is a stretch of instants, [start, end), through which a zone keeps one offset.
type span struct {
	start, end int64
	offset     int64
	unseen     int64 // the reading after the latest that the clock showed before start
}

// spanAt returns the span that holds an instant.
func spanAt(instant int64, loc *time.Location) span {
	// Walk up to it, since the start that ZoneBounds reports can be too early
	// where a zone's table of changes gives way to its yearly rule.
	s := spanFrom(instant-maxShift, -none, loc)
	for s.end <= instant {
		s = s.next(loc)
	}
	return s
}

func (s span) next(loc *time.Location) span {
	return spanFrom(s.end, max(s.unseen, s.end+s.offset), loc)
}

func spanFrom(start, unseen int64, loc *time.Location) span {
	s := span{start: start, end: none, unseen: unseen}
	if loc == time.UTC {
		return s
	}
	t := time.Unix(start, 0).In(loc)
	_, offset := t.Zone()
	s.offset = int64(offset)
	if _, end := t.ZoneBounds(); !end.IsZero() {
		s.end = end.Unix()
	}
	if s.end <= start {
		// Under a yearly rule, ZoneBounds ends a leap year on 31 December.
		s.end = max(s.end+day, start+1)
	}
	return s
}

// firstDue returns the earliest reading that can fire at an instant in s or later.
func (e *Expr) firstDue(s span, instant int64) int64 {
	switch {
	case !e.fixed:
		return instant + s.offset
	case instant == s.start:
		return s.unseen // takes in a gap, or leaves out a repeat
	default:
		return max(instant+s.offset, s.unseen)
	}
}

// first returns the first slot in [from, to].
func (e *Expr) first(from, to int64, loc *time.Location) (int64, bool) {
	if e.never {
		return 0, false
	}
	// Nothing matches in [searched, match), which spares most spans a search.
	var searched, match int64 = none, none
	for from <= to {
		s := spanAt(from, loc)
		if due := e.firstDue(s, from); due < searched || due > match {
			searched, match = due, e.firstReading(due, to+2*maxShift)
		}
		slot := max(match-s.offset, from)
		if slot < s.end {
			return slot, slot <= to
		}
		if s.end-from < maxShift {
			from = s.end // the clock may go back to readings before those searched
		} else {
			from = max(s.end, slot-maxShift)
		}
	}
	return 0, false
}

// count returns the number of slots in [from, to).
func (e *Expr) count(from, to int64, loc *time.Location) int64 {
	var n int64
	for from < to {
		s := spanAt(from, loc)
		due, now, end := e.firstDue(s, from), from+s.offset, min(s.end, to)
		if due < now {
			// All that a gap skipped shares one slot with the reading that ends it.
			n += min(e.countReadings(due, now+1), 1)
			due = now + 1
		}
		n += e.countReadings(due, end+s.offset)
		from = end
	}
	return n
}
