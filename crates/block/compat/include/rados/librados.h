/* The part of the librados C interface that Shoal serves. docs/libraries.md is the manual.
 *
 * A function returns a negative errno on failure. Strings end in NUL. A handle may be used from
 * many threads, until it is destroyed. */
#ifndef SHOAL_LIBRADOS_H
#define SHOAL_LIBRADOS_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef void *rados_t;
typedef void *rados_ioctx_t;
typedef void *rados_completion_t;
typedef void *rados_write_op_t;
/* Runs on the library's thread. It may submit requests, but may not wait for any. */
typedef void (*rados_callback_t)(rados_completion_t completion, void *argument);

/* The names and flags are ignored: the client file says who the client is. */
int rados_create(rados_t *cluster, const char *id);
int rados_create2(rados_t *cluster, const char *cluster_name, const char *name, uint64_t flags);
/* Reads `path` if it ends in ".toml", and otherwise the file that SHOAL_CONF names. */
int rados_conf_read_file(rados_t cluster, const char *path);
/* Accepts any setting, and ignores it. */
int rados_conf_set(rados_t cluster, const char *key, const char *value);
/* Starts a thread. A child that is forked after this must make a handle of its own. */
int rados_connect(rados_t cluster);
/* Once its pools and images are gone too, this waits for the requests in flight. */
void rados_shutdown(rados_t cluster);

int rados_ioctx_create(rados_t cluster, const char *pool_name, rados_ioctx_t *pool);
void rados_ioctx_destroy(rados_ioctx_t pool);
void rados_ioctx_set_namespace(rados_ioctx_t pool, const char *name);

/* One request moves at most 16 MiB. A read gives its count, which is short only at the end. */
int rados_read(rados_ioctx_t pool, const char *object, char *into, size_t length, uint64_t offset);
int rados_write(rados_ioctx_t pool, const char *object, const char *from, size_t length,
                uint64_t offset);
int rados_write_full(rados_ioctx_t pool, const char *object, const char *from, size_t length);
int rados_stat(rados_ioctx_t pool, const char *object, uint64_t *size, time_t *modified);
int rados_remove(rados_ioctx_t pool, const char *object);

/* A completion serves one request. A write is durable when it is complete. */
int rados_aio_create_completion(void *argument, rados_callback_t on_complete,
                                rados_callback_t on_safe, rados_completion_t *completion);
int rados_aio_is_complete(rados_completion_t completion);
int rados_aio_wait_for_complete(rados_completion_t completion);
int rados_aio_wait_for_complete_and_cb(rados_completion_t completion);
int rados_aio_get_return_value(rados_completion_t completion);
void rados_aio_release(rados_completion_t completion);

/* `into` must last until completion. `from` is copied at once. */
int rados_aio_read(rados_ioctx_t pool, const char *object, rados_completion_t completion,
                   char *into, size_t length, uint64_t offset);
int rados_aio_write(rados_ioctx_t pool, const char *object, rados_completion_t completion,
                    const char *from, size_t length, uint64_t offset);

rados_write_op_t rados_create_write_op(void);
void rados_release_write_op(rados_write_op_t op);
void rados_write_op_zero(rados_write_op_t op, uint64_t offset, uint64_t length);
/* `modified` and `flags` are ignored. */
int rados_aio_write_op_operate(rados_write_op_t op, rados_ioctx_t pool,
                               rados_completion_t completion, const char *object, time_t *modified,
                               int flags);

#ifdef __cplusplus
}
#endif
#endif
