/* The part of the librbd C interface that Shoal serves. docs/libraries.md is the manual.
 *
 * The rules of rados/librados.h hold here too. Link with -lrbd -lrados. */
#ifndef SHOAL_LIBRBD_H
#define SHOAL_LIBRBD_H

#include <stdbool.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "../rados/librados.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef void *rbd_image_t;
typedef void *rbd_completion_t;
typedef void (*rbd_callback_t)(rbd_completion_t completion, void *argument);

typedef struct {
    uint64_t size;
    uint64_t obj_size;
    uint64_t num_objs;
    int order;
    /* Always empty, -1 and empty. */
    char block_name_prefix[24];
    int64_t parent_pool;
    char parent_name[96];
} rbd_image_info_t;

typedef struct {
    uint64_t id;
    uint64_t size;
    const char *name;
} rbd_snap_info_t;

enum { EVENT_TYPE_PIPE = 1, EVENT_TYPE_EVENTFD = 2 };
enum { RBD_WRITE_ZEROES_FLAG_THICK_PROVISION = 1 };

/* Objects have 2 to the power of `*order` bytes: from 12 to 24, or 0, which becomes 22. */
int rbd_create(rados_ioctx_t pool, const char *name, uint64_t size, int *order);
int rbd_remove(rados_ioctx_t pool, const char *name);
/* Images have no namespaces, so none exists. */
int rbd_namespace_exists(rados_ioctx_t pool, const char *name, bool *exists);

/* `snapshot` may be NULL. The image's lock is taken at the first change. */
int rbd_open(rados_ioctx_t pool, const char *name, rbd_image_t *image, const char *snapshot);
int rbd_open_read_only(rados_ioctx_t pool, const char *name, rbd_image_t *image,
                       const char *snapshot);
/* Waits for the image's requests. The handle is gone even if it fails. */
int rbd_close(rbd_image_t image);

int rbd_stat(rbd_image_t image, rbd_image_info_t *info, size_t info_size);
int rbd_get_size(rbd_image_t image, uint64_t *size);
int rbd_get_features(rbd_image_t image, uint64_t *features);
int rbd_get_flags(rbd_image_t image, uint64_t *flags);
/* -ENOENT if it is no clone, and -ERANGE if a name does not fit. A buffer may be NULL. */
int rbd_get_parent_info(rbd_image_t image, char *pool, size_t pool_size, char *name,
                        size_t name_size, char *snapshot, size_t snapshot_size);
int rbd_resize(rbd_image_t image, uint64_t size);

/* A read stops at the image's end. One that starts there, or a change that passes it, gives
 * -EINVAL. */
ssize_t rbd_read(rbd_image_t image, uint64_t offset, size_t length, char *into);
ssize_t rbd_write(rbd_image_t image, uint64_t offset, size_t length, const char *from);
int rbd_flush(rbd_image_t image);
/* No data is cached, so this only catches up with the size and the snapshots. */
int rbd_invalidate_cache(rbd_image_t image);

int rbd_aio_create_completion(void *argument, rbd_callback_t on_complete,
                              rbd_completion_t *completion);
int rbd_aio_is_complete(rbd_completion_t completion);
int rbd_aio_wait_for_complete(rbd_completion_t completion);
ssize_t rbd_aio_get_return_value(rbd_completion_t completion);
void *rbd_aio_get_arg(rbd_completion_t completion);
void rbd_aio_release(rbd_completion_t completion);

int rbd_aio_read(rbd_image_t image, uint64_t offset, size_t length, char *into,
                 rbd_completion_t completion);
int rbd_aio_readv(rbd_image_t image, const struct iovec *into, int count, uint64_t offset,
                  rbd_completion_t completion);
int rbd_aio_write(rbd_image_t image, uint64_t offset, size_t length, const char *from,
                  rbd_completion_t completion);
int rbd_aio_writev(rbd_image_t image, const struct iovec *from, int count, uint64_t offset,
                   rbd_completion_t completion);
int rbd_aio_discard(rbd_image_t image, uint64_t offset, uint64_t length,
                    rbd_completion_t completion);
int rbd_aio_write_zeroes(rbd_image_t image, uint64_t offset, size_t length,
                         rbd_completion_t completion, int zero_flags, int hints);
/* Completes after every change that was submitted before it. */
int rbd_aio_flush(rbd_image_t image, rbd_completion_t completion);

/* Once set, each completion is signalled on a copy of `descriptor`, and can be collected by
 * polling. */
int rbd_set_image_notification(rbd_image_t image, int descriptor, int type);
int rbd_poll_io_events(rbd_image_t image, rbd_completion_t *completions, int count);

int rbd_snap_create(rbd_image_t image, const char *name);
int rbd_snap_remove(rbd_image_t image, const char *name);
int rbd_snap_rollback(rbd_image_t image, const char *name);
/* Returns the count, and ends the list with a NULL name. Without room for that it returns -ERANGE,
 * and sets `*capacity`. rbd_snap_list_end frees the names. */
int rbd_snap_list(rbd_image_t image, rbd_snap_info_t *snapshots, int *capacity);
void rbd_snap_list_end(rbd_snap_info_t *snapshots);

/* Visits the allocated ranges in order, on the caller's thread, until `visit` returns a negative
 * number, which is then the result. Given a snapshot in `since`, it visits what may have changed. */
int rbd_diff_iterate2(rbd_image_t image, const char *since, uint64_t offset, uint64_t length,
                      uint8_t with_parent, uint8_t whole_objects,
                      int (*visit)(uint64_t offset, size_t length, int exists, void *argument),
                      void *argument);

/* Both give -ENOTSUP. */
int rbd_encryption_format(rbd_image_t image, int format, void *options, size_t options_size);
int rbd_encryption_load(rbd_image_t image, int format, void *options, size_t options_size);

#ifdef __cplusplus
}
#endif
#endif
