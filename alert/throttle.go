package alert

import (
	"time"

	"github.com/tiered-go/tiered"
)

// news is one thing that happened to a job.
type news struct {
	Kind   Kind         `json:"kind"` // Failed, Late, Warning or Recovered
	Seq    tiered.RunID `json:"seq"`  // rises in the order in which things happened
	At     time.Time    `json:"at"`
	Counts Counts       `json:"counts"`
	Run    *Run         `json:"run"`
}

var gravity = map[Kind]int{Recovered: 1, Warning: 2, Late: 3, Failed: 4}

// throttle decides what to say about one job, and when. Its rule: a message goes
// when it would report a kind of news that no message has reported for the quiet
// time, and it takes along all that was held. So a warning never delays a first
// failure, and a job that flaps settles to one summary in each quiet time.
type throttle struct {
	Told map[Kind]time.Time `json:"told,omitzero"` // when each kind was last reported
	Held held               `json:"held,omitzero"`

	FailingSince time.Time    `json:"failingSince,omitzero"`
	Seq          tiered.RunID `json:"seq,omitzero"` // of the newest failure or recovery
}

// held is the news that no message has reported yet.
type held struct {
	Kinds   map[Kind]bool `json:"kinds"`
	Since   time.Time     `json:"since"`
	Counts  Counts        `json:"counts"`
	Run     *Run          `json:"run"`
	Gravity int           `json:"gravity"` // of Run
}

// step takes in n, unless it is nil, and returns the message to send now, if any.
// If news stays held, it returns instead the time at which to call it again.
func (t *throttle) step(n *news, now time.Time, quiet time.Duration) (m *Message, again time.Time) {
	if t.Told == nil {
		t.Told = map[Kind]time.Time{}
	}
	for kind, at := range t.Told {
		if at.After(now) { // a clock that was set back must not lengthen the silence
			t.Told[kind] = now
		}
	}
	kind := Summary
	if n != nil {
		if !t.Held.Kinds[n.Kind] && !now.Before(t.Told[n.Kind].Add(quiet)) {
			kind = n.Kind
		}
		t.hold(n)
	}
	if len(t.Held.Kinds) == 0 {
		return nil, time.Time{}
	}
	due := now.Add(quiet)
	for k := range t.Held.Kinds {
		if at := t.Told[k].Add(quiet); at.Before(due) {
			due = at
		}
	}
	if due.After(now) {
		return nil, due
	}

	switch failing := !t.FailingSince.IsZero(); {
	case kind == Summary && !failing && t.Held.Counts.Recoveries == 1:
		kind = Recovered
	case kind == Recovered && failing, kind == Failed && !failing: // it came out of order
		kind = Summary
	case kind != Recovered && gravity[kind] < t.Held.Gravity: // it brings graver news along
		kind = Summary
	}
	m = &Message{Kind: kind, Time: now, Since: t.Held.Since, Counts: t.Held.Counts, Run: t.Held.Run, FailingSince: t.FailingSince}
	for k := range t.Held.Kinds {
		t.Told[k] = now
	}
	t.Held = held{}
	return m, time.Time{}
}

func (t *throttle) hold(n *news) {
	h := &t.Held
	if h.Kinds == nil {
		h.Kinds, h.Since = map[Kind]bool{}, n.At
	}
	h.Kinds[n.Kind] = true
	h.Counts.add(n.Counts)
	if gravity[n.Kind] >= h.Gravity {
		h.Run, h.Gravity = n.Run, gravity[n.Kind]
	}
	if n.Seq < t.Seq {
		return
	}
	switch n.Kind {
	case Failed:
		t.Seq = n.Seq
		if t.FailingSince.IsZero() {
			t.FailingSince = n.At
		}
	case Recovered:
		t.Seq, t.FailingSince = n.Seq, time.Time{}
	}
}
