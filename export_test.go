package tiered

import "time"

// StepClock sets the wall clock that the scheduler sees forward or back, and leaves
// the monotonic one, and so every timer, alone.
func StepClock(s *Scheduler, d time.Duration) { s.skew.Add(int64(d)) }
