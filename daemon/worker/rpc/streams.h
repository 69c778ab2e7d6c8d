/* The two methods that can go on replying: ReadSamples and Watch. See struct method_handler. */
#pragma once

struct connection;
struct server;

int read_samples_begin(struct connection *connection);
int read_samples_run(struct connection *connection);
int read_samples_next(struct connection *connection);
int watch_begin(struct connection *connection);
int watch_next(struct connection *connection);

/* Lets every stream look for news. */
void streams_advance(struct server *server);
