// Redigo against the gateway whose URL is the argument.
package main

import (
	"log"
	"os"
	"strings"

	"github.com/gomodule/redigo/redis"
)

func main() {
	pool := redis.Pool{MaxIdle: 1, Dial: func() (redis.Conn, error) { return redis.DialURL(os.Args[1]) }}

	// Given back inside a transaction, a connection is cleaned up by the pool.
	conn := pool.Get()
	conn.Send("MULTI")
	conn.Close()

	conn = pool.Get()
	defer conn.Close()
	rows, err := redis.Strings(conn.Do("MGET", "product:1", "product:0"))
	if err != nil || !strings.Contains(rows[0], `"price":100`) || rows[1] != "" {
		log.Fatal("MGET: ", rows, err)
	}
	if _, err := redis.String(conn.Do("GET", "product:0")); err != redis.ErrNil {
		log.Fatal("GET: ", err)
	}
	if count, err := redis.Int(conn.Do("DEL", "product:1")); count != 1 {
		log.Fatal("DEL: ", count, err)
	}
}
