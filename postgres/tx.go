package postgres

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river/riverdriver"

	"github.com/tiered-go/tiered/internal/sqlstore"
	"github.com/tiered-go/tiered/internal/store"
)

// tx implements sqlstore.Tx. It sends all that is queued, BEGIN and COMMIT too, in
// one round trip at each flush.
type tx struct {
	ctx   context.Context
	db    *db
	pool  *pgxpool.Pool
	conn  *pgxpool.Conn // nil until the first flush
	batch *pgx.Batch
	err   error

	broken bool // the connection was lost

	hung *time.Timer // cancels ctx
	size int         // bytes of the queued values, roughly

	notices []string             // payloads to send with the commit
	leased  bool                 // the node's lease was checked, and holds until the end
	queued  map[store.RunID]bool // whether a run has a River job, for those that this transaction changed
}

func (d *db) begin(ctx context.Context, pool *pgxpool.Pool, begin, plans string) *tx {
	t := &tx{ctx: ctx, db: d, pool: pool, batch: &pgx.Batch{}}
	if d.open.Err() != nil {
		t.err = store.ErrClosed
	}
	t.batch.Queue(begin)
	t.batch.Queue(settings, plans, *d.label.Load(), strconv.FormatInt(d.Lease.Milliseconds()/2, 10))
	return t
}

// run commits what fn does. sent reports whether COMMIT may have reached the server.
func (t *tx) run(fn func(*tx) error) (sent bool, err error) {
	var cancel func()
	t.ctx, cancel = context.WithCancel(t.ctx)
	defer cancel()
	t.hung = time.AfterFunc(t.allowance(), cancel)
	defer t.hung.Stop()
	defer t.release()
	if err := fn(t); err != nil {
		return false, err
	}
	if len(t.notices) > 0 {
		if err := t.river().NotifyMany(t.ctx, &riverdriver.NotifyManyParams{Schema: t.db.Schema, Topic: channel, Payload: t.notices}); err != nil {
			return false, err
		}
	}
	if t.acquire(); t.err != nil {
		return false, t.err
	}
	t.batch.Queue("COMMIT")
	return true, t.Flush()
}

// allowance is how long the next round trip may take before its connection counts
// as cut: enough to outwait a dead node's locks, and to send a megabyte a second.
func (t *tx) allowance() time.Duration {
	return 30*time.Second + 2*t.db.Lease + time.Duration(t.size)*time.Microsecond
}

func (t *tx) acquire() {
	if t.conn == nil && t.err == nil {
		if t.conn, t.err = t.pool.Acquire(t.ctx); t.err == nil && plansAreOld(t.conn.Conn().PgConn()) {
			t.batch.QueuedQueries = slices.Insert(t.batch.QueuedQueries, 1, &pgx.QueuedQuery{SQL: "DISCARD PLANS"})
		}
	}
}

// planAge is how much use a connection's cached plans have had.
type planAge struct {
	since        time.Time
	transactions int
}

// plansAreOld says when to plan afresh. While a table is tiny any index looks as good
// as the right one, and a burst can fill it long before the next ANALYZE ends that plan.
func plansAreOld(conn *pgconn.PgConn) bool {
	const key = "tiered.planAge"
	age, known := conn.CustomData()[key].(*planAge)
	if known {
		if age.transactions++; age.transactions < 10 || time.Since(age.since) < time.Second {
			return false
		}
	}
	conn.CustomData()[key] = &planAge{since: time.Now()}
	return known
}

func (t *tx) release() {
	if t.conn == nil {
		return
	}
	if c := t.conn.Conn(); !c.IsClosed() && c.PgConn().TxStatus() != 'I' {
		_, _ = c.Exec(t.ctx, "ROLLBACK") // if this fails, the pool closes the connection
	}
	t.broken = t.conn.Conn().IsClosed()
	t.conn.Release()
}

// Flush implements sqlstore.Tx.
func (t *tx) Flush() error {
	if t.acquire(); t.err == nil && t.batch.Len() > 0 {
		t.hung.Reset(t.allowance())
		t.err = advise(t.conn.SendBatch(t.ctx, t.batch).Close())
		t.batch, t.size = &pgx.Batch{}, 0
	}
	return t.err
}

// Query implements sqlstore.Tx.
func (t *tx) Query(sql string, row func(sqlstore.Row), args ...any) {
	for i, arg := range args {
		if raw, ok := arg.(sqlstore.Raw); ok {
			args[i] = []byte(raw)
		}
	}
	t.queue(t.db.text(sql, ""), row, args)
}

func (t *tx) queue(text string, row func(sqlstore.Row), args []any) {
	q := t.batch.Queue(text, args...)
	if row == nil {
		return
	}
	q.Query(func(rows pgx.Rows) error {
		for n := 0; rows.Next(); {
			values, err := rows.Values()
			if err != nil {
				return err
			}
			row(result(values))
			if n++; n%256 == 0 { // a long answer is no hang
				t.hung.Reset(t.allowance())
			}
		}
		return rows.Err()
	})
}

// maxBulk keeps a statement's arrays far below PostgreSQL's limit of 1 GB.
const maxBulk = 32 << 20

// Bulk implements sqlstore.Tx.
func (t *tx) Bulk(sql, types string, values []any, row func(sqlstore.Row)) {
	text := t.db.text(sql, types)
	for len(values) > 0 {
		n, size := 0, 0
		for ; n < len(values) && (size < maxBulk || n%len(types) != 0); n++ {
			size += 12 + sizeOf(values[n])
		}
		columns := make([]any, len(types))
		for i := range columns {
			columns[i] = column(types, i, values[:n])
		}
		t.queue(text, row, columns)
		values, t.size = values[n:], t.size+size
	}
}

func sizeOf(value any) int {
	switch v := value.(type) {
	case []byte:
		return len(v)
	case sqlstore.Raw:
		return len(v)
	}
	return 0
}

// column gathers column i of some rows as an array.
func column(types string, i int, values []any) any {
	switch types[i] {
	case 'i':
		return gather(values[i:], len(types), func(v any) pgtype.Int8 { return pgtype.Int8{Int64: v.(int64), Valid: true} })
	case 't':
		return gather(values[i:], len(types), func(v any) pgtype.Text { return pgtype.Text{String: v.(string), Valid: true} })
	}
	return gather(values[i:], len(types), func(v any) []byte {
		if raw, ok := v.(sqlstore.Raw); ok {
			return []byte(raw)
		}
		return v.([]byte)
	})
}

// gather converts every step-th value. A nil one stays zero, which is NULL.
func gather[T any](values []any, step int, convert func(any) T) pgtype.FlatArray[T] {
	array := make(pgtype.FlatArray[T], (len(values)+step-1)/step)
	for i := range array {
		if v := values[i*step]; v != nil {
			array[i] = convert(v)
		}
	}
	return array
}

// RunIDs implements sqlstore.Tx.
func (t *tx) RunIDs(n int, id func(store.RunID)) {
	t.Query(`SELECT nextval('tiered_run_id') FROM generate_series(1, $1::bigint)`, func(r sqlstore.Row) { id(store.RunID(r.Int(0))) }, int64(n))
}

// result implements sqlstore.Row.
type result []any

func (r result) Int(column int) int64 {
	switch v := r[column].(type) {
	case nil:
		return 0
	case int32:
		return int64(v)
	}
	return r[column].(int64)
}

func (r result) Text(column int) string {
	if s, ok := r[column].(string); ok {
		return s
	}
	return string(r.Bytes(column))
}

func (r result) Bytes(column int) []byte {
	switch v := r[column].(type) {
	case nil:
		return nil
	case string:
		return []byte(v)
	}
	return r[column].([]byte)
}

// river runs River's statements within the transaction.
func (t *tx) river() riverdriver.Executor { return t.db.river.UnwrapExecutor(riverTx{t: t}) }

// riverTx is the part of pgx.Tx that River's statements use. One that returns
// nothing joins the queue and costs no round trip.
type riverTx struct {
	pgx.Tx
	t *tx
}

// Conn tells River how parameters are sent, which is its default on our connections.
func (riverTx) Conn() *pgx.Conn { return nil }

func (r riverTx) Exec(_ context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	r.t.queue(sql, nil, args)
	return pgconn.CommandTag{}, nil
}

func (r riverTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if err := r.t.Flush(); err != nil {
		return nil, err
	}
	return r.t.conn.Query(ctx, sql, args...)
}
