package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"

	"trimtab/internal/load"
)

// connection is one to Redis or PostgreSQL.
type connection struct {
	net.Conn
	answers *bufio.Reader
}

// storeRequest connects when it is first called, and then calls greet if there is one. It must not be called again after an error.
func storeRequest(watch *stopwatch, address string, greet, ask func(connection) error) load.Request {
	var c connection
	return func(ctx context.Context, _ int) (err error) {
		isNew := c.Conn == nil
		if isNew {
			if c.Conn, err = watch.dial(ctx, "tcp", address); err != nil {
				return err
			}
			c.answers = bufio.NewReader(c.Conn)
		}
		deadline, _ := ctx.Deadline()
		if err = c.SetDeadline(deadline); err == nil && isNew && greet != nil {
			err = greet(c)
		}
		if err == nil {
			err = ask(c)
		}
		if err != nil {
			c.Close()
			return fmt.Errorf("ask %s: %w", address, err)
		}
		return nil
	}
}

// askRedis runs a script that computes for a fraction of a millisecond.
func askRedis(c connection) error {
	const script = "local sum = 0 for i = 1, 50000 do sum = sum + i % 7 end return sum"
	if _, err := fmt.Fprintf(c, "*3\r\n$4\r\nEVAL\r\n$%d\r\n%s\r\n$1\r\n0\r\n", len(script), script); err != nil {
		return err
	}
	answer, err := c.answers.ReadString('\n')
	if err == nil && !strings.HasPrefix(answer, ":") {
		return fmt.Errorf("the answer is %q", answer)
	}
	return err
}

// greetPostgres starts a session of protocol 3.0, with a server that asks for no password.
func greetPostgres(c connection) error {
	return exchangeWithPostgres(c, "", "\x00\x03\x00\x00user\x00postgres\x00\x00")
}

func askPostgres(c connection) error {
	return exchangeWithPostgres(c, "Q", "SELECT sum(n) FROM generate_series(1, 2000) AS n\x00")
}

// exchangeWithPostgres sends one message, and reads until the server is ready for the next.
func exchangeWithPostgres(c connection, kind, body string) error {
	const lengthBytes = 4 // a length counts itself
	message := binary.BigEndian.AppendUint32([]byte(kind), uint32(lengthBytes+len(body)))
	if _, err := c.Write(append(message, body...)); err != nil {
		return err
	}
	for {
		var header struct {
			Kind   byte
			Length uint32
		}
		if err := binary.Read(c.answers, binary.BigEndian, &header); err != nil {
			return err
		}
		answer, err := io.ReadAll(io.LimitReader(c.answers, int64(header.Length)-lengthBytes))
		switch {
		case err != nil || header.Kind == 'Z':
			return err
		case header.Kind == 'E':
			return fmt.Errorf("the answer is the error %q", answer)
		}
	}
}
