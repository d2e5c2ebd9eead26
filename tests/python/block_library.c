/* What the headers promise, beyond the paths that fio and QEMU take. Its argument is a pool. */
#include <errno.h>
#include <fcntl.h>
#include <rbd/librbd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1 << 20)
#define EXPECT(call, value) expect(#call, __LINE__, (long long)(call), (long long)(value))

static void expect(const char *call, int line, long long found, long long wanted) {
    if (found != wanted) {
        fprintf(stderr, "line %d: %s is %lld, not %lld\n", line, call, found, wanted);
        exit(1);
    }
}

static void expect_child(pid_t child) {
    int status = -1;
    EXPECT(waitpid(child, &status, 0), child);
    EXPECT(status, 0);
}

static void objects(rados_ioctx_t pool) {
    char bytes[8] = {0};
    uint64_t size = 0;
    EXPECT(rados_read(pool, "a", bytes, 8, 0), -ENOENT);
    EXPECT(rados_write(pool, "a", "long text", 9, 0), 0);
    EXPECT(rados_write_full(pool, "a", "abc", 3), 0);
    EXPECT(rados_stat(pool, "a", &size, NULL), 0);
    EXPECT(size, 3);
    rados_ioctx_set_namespace(pool, "other");
    EXPECT(rados_remove(pool, "a"), -ENOENT);
    EXPECT(rbd_create(pool, "a", MIB, NULL), -ENOTSUP);
    rados_ioctx_set_namespace(pool, NULL);

    /* Writes to the same bytes keep their order, and their buffer may be reused at once. */
    for (char value = 0; value <= 100; value++) {
        rados_completion_t done;
        EXPECT(rados_aio_create_completion(NULL, NULL, NULL, &done), 0);
        EXPECT(rados_aio_write(pool, "a", done, &value, 1, 1), 0);
        rados_aio_release(done);
    }
    EXPECT(rados_read(pool, "a", bytes, 8, 0), 3);
    EXPECT(strcmp(bytes, "adc"), 0);
    EXPECT(rados_read(pool, NULL, bytes, 8, 0), -EINVAL);
    EXPECT(rados_read(pool, "a", NULL, 8, 0), -EINVAL);
    EXPECT(rados_remove(pool, "a"), 0);

    /* A read follows the write that creates its object, though they share no byte. */
    rados_completion_t created;
    EXPECT(rados_aio_create_completion(NULL, NULL, NULL, &created), 0);
    EXPECT(rados_aio_write(pool, "a", created, "x", 1, 0), 0);
    EXPECT(rados_read(pool, "a", bytes, 8, 100), 0);
    EXPECT(rados_aio_is_complete(created), 1);
    rados_aio_release(created);
}

static int flushed_in_callback;

static void flush_in_callback(rbd_completion_t done, void *image) {
    EXPECT(rbd_aio_is_complete(done), 1);
    flushed_in_callback = rbd_flush(image);
}

static int note_range(uint64_t offset, size_t length, int exists, void *into) {
    EXPECT(exists, 1);
    ((uint64_t *)into)[0] = offset;
    ((uint64_t *)into)[1] = length;
    return -9000;
}

static void images(rados_ioctx_t pool) {
    rbd_image_t image, past;
    rbd_image_info_t info;
    rbd_completion_t done;
    char bytes[8] = {0};
    int order = 20;
    EXPECT(rbd_open(pool, "library", &image, NULL), -ENOENT);
    EXPECT(rbd_create(pool, "library", 8 * MIB + 1, &order), 0);
    EXPECT(rbd_create(pool, "library", MIB, &order), -EEXIST);
    EXPECT(rbd_open(pool, "library", &image, NULL), 0);
    EXPECT(rbd_stat(image, &info, sizeof info), 0);
    EXPECT(info.obj_size == MIB && info.num_objs == 9 && info.order == 20, 1);
    EXPECT(rbd_write(image, 8 * MIB, 2, "xy"), -EINVAL);
    EXPECT(rbd_write(image, 8 * MIB, 1, "x"), 1);
    EXPECT(rbd_read(image, 8 * MIB, 8, bytes), 1);
    EXPECT(rbd_read(image, 8 * MIB + 1, 8, bytes), -EINVAL);
    EXPECT(rbd_read(image, 9 * MIB, 8, bytes), -EINVAL);
    EXPECT(rbd_encryption_load(image, 0, NULL, 0), -ENOTSUP);
    EXPECT(rbd_get_parent_info(image, NULL, 0, NULL, 0, NULL, 0), -ENOENT);
    EXPECT(rbd_remove(pool, "library"), -EBUSY);
    EXPECT(rbd_snap_create(image, "before"), 0);

    /* A flush follows the write before it, and a callback that would wait for ever is refused. */
    struct iovec pieces[] = {{"ab", 2}, {NULL, 0}, {"c", 1}};
    EXPECT(rbd_aio_create_completion(image, flush_in_callback, &done), 0);
    EXPECT(rbd_aio_writev(image, pieces, 3, 2 * MIB + 5, done), 0);
    EXPECT(rbd_flush(image), 0);
    EXPECT(rbd_aio_is_complete(done), 1);
    EXPECT(rbd_aio_wait_for_complete(done), 0);
    EXPECT(rbd_aio_get_return_value(done), 0);
    EXPECT(flushed_in_callback, -EDEADLK);
    rbd_aio_release(done);
    EXPECT(rbd_read(image, 2 * MIB + 5, 4, bytes), 4);
    EXPECT(strcmp(bytes, "abc"), 0);

    uint64_t range[2];
    EXPECT(rbd_diff_iterate2(image, "before", 0, 9 * MIB, 1, 1, note_range, range), -9000);
    EXPECT(range[0] == 2 * MIB && range[1] == MIB, 1);
    EXPECT(rbd_diff_iterate2(image, "before", 3 * MIB, 9 * MIB, 1, 1, note_range, range), 0);

    rbd_snap_info_t snapshots[2];
    int capacity = 1;
    EXPECT(rbd_snap_list(image, snapshots, &capacity), -ERANGE);
    EXPECT(capacity, 2);
    EXPECT(rbd_snap_list(image, snapshots, &capacity), 1);
    EXPECT(strcmp(snapshots[0].name, "before"), 0);
    rbd_snap_list_end(snapshots);
    EXPECT(rbd_open(pool, "library", &past, "before"), 0);
    EXPECT(rbd_write(past, 0, 1, "x"), -EROFS);
    EXPECT(rbd_close(past), 0);
    EXPECT(rbd_snap_remove(image, "before"), 0);
    EXPECT(rbd_close(image), 0);
    EXPECT(rbd_remove(pool, "library"), 0);
}

static void long_requests(rados_ioctx_t pool) {
    rbd_image_t image;
    rbd_completion_t done;
    size_t size = 257 * MIB, written = 32 * MIB + 9;
    char *from = calloc(size, 1), *into = malloc(size);
    for (size_t at = 0; at < written; at++) {
        from[at] = 1 + at % 251;
    }
    EXPECT(rbd_create(pool, "long", size, NULL), 0);
    EXPECT(rbd_open(pool, "long", &image, NULL), 0);
    EXPECT(rbd_write(image, 0, written, from), written);
    /* Its first part would fit, and must not be written. */
    EXPECT(rbd_write(image, size - written + 1, written, from), -EINVAL);
    struct iovec pieces[] = {{into, 5}, {into + 5, written - 5}, {into + written, size - written}};
    EXPECT(rbd_aio_create_completion(NULL, NULL, &done), 0);
    EXPECT(rbd_aio_readv(image, pieces, 3, 0, done), 0);
    EXPECT(rbd_aio_wait_for_complete(done), 0);
    EXPECT(rbd_aio_get_return_value(done), size);
    EXPECT(memcmp(from, into, size), 0);
    rbd_aio_release(done);
    EXPECT(rbd_close(image), 0);
    EXPECT(rbd_remove(pool, "long"), 0);
    free(from);
    free(into);
}

/* Each request is signalled and collected once, and never on a file that took the number over. */
static void events(rados_ioctx_t pool, int type) {
    enum { COUNT = 40 };
    rbd_image_t image;
    rbd_completion_t done[COUNT + 1];
    int ends[2], seen[COUNT] = {0};
    if (type == EVENT_TYPE_PIPE) {
        EXPECT(pipe(ends), 0);
    } else {
        ends[1] = dup(ends[0] = eventfd(0, 0));
    }
    EXPECT(rbd_create(pool, "events", MIB, NULL), 0);
    EXPECT(rbd_open(pool, "events", &image, NULL), 0);
    EXPECT(rbd_set_image_notification(image, -1, type), -EINVAL);
    EXPECT(rbd_set_image_notification(image, ends[1], type), 0);
    FILE *bystander = tmpfile();
    EXPECT(dup2(fileno(bystander), ends[1]), ends[1]);
    for (int number = 0; number < COUNT; number++) {
        EXPECT(rbd_aio_create_completion(&seen[number], NULL, &done[number]), 0);
        EXPECT(rbd_aio_write(image, number, 1, "x", done[number]), 0);
    }
    EXPECT(rbd_flush(image), 0);
    EXPECT(lseek(ends[1], 0, SEEK_END), 0);
    uint64_t signals[COUNT];
    EXPECT(fcntl(ends[0], F_SETFL, O_NONBLOCK), 0);
    ssize_t length = read(ends[0], signals, sizeof signals);
    EXPECT(type == EVENT_TYPE_PIPE ? (uint64_t)length : signals[0], COUNT);
    EXPECT(rbd_poll_io_events(image, done, COUNT + 1), COUNT);
    for (int number = 0; number < COUNT; number++) {
        EXPECT(++*(int *)rbd_aio_get_arg(done[number]), 1);
        rbd_aio_release(done[number]);
    }
    EXPECT(rbd_close(image), 0);
    EXPECT(rbd_remove(pool, "events"), 0);
}

static int arrived[2], held[2];

static void close_when_let_go(rbd_completion_t done, void *image) {
    char byte;
    EXPECT(rbd_aio_get_return_value(done), 0);
    EXPECT(write(arrived[1], "x", 1), 1);
    EXPECT(read(held[0], &byte, 1), 1);
    EXPECT(rbd_close(image), -EDEADLK);
}

/* A child cannot wait for its parent's request, and an image that a callback closes is closed. */
static void held_up(rados_ioctx_t pool) {
    rbd_image_t image;
    rbd_completion_t done;
    char byte;
    EXPECT(pipe(arrived) || pipe(held), 0);
    EXPECT(rbd_create(pool, "held", MIB, NULL), 0);
    EXPECT(rbd_open(pool, "held", &image, NULL), 0);
    EXPECT(rbd_aio_create_completion(image, close_when_let_go, &done), 0);
    EXPECT(rbd_aio_flush(image, done), 0);
    /* From here on the library's thread holds no lock, until the callback returns. */
    EXPECT(read(arrived[0], &byte, 1), 1);
    pid_t child = fork();
    if (child == 0) {
        EXPECT(rbd_aio_wait_for_complete(done), -ENOTCONN);
        _exit(0);
    }
    expect_child(child);
    EXPECT(write(held[1], "x", 1), 1);
    EXPECT(rbd_aio_wait_for_complete(done), 0);
    rbd_aio_release(done);
    EXPECT(rbd_remove(pool, "held"), 0);
}

int main(int count, char **arguments) {
    rados_t cluster;
    rados_ioctx_t pool;
    rados_completion_t last = NULL;
    EXPECT(count, 2);
    EXPECT(rados_create(&cluster, NULL), 0);
    EXPECT(rados_conf_read_file(cluster, "absent.toml"), -ENOENT);
    EXPECT(rados_conf_read_file(cluster, "ceph.conf"), 0);
    EXPECT(rados_ioctx_create(cluster, arguments[1], &pool), -ENOTCONN);

    /* Both sides of a fork may connect the same handle. */
    pid_t early = fork();
    EXPECT(rados_connect(cluster), 0);
    EXPECT(rados_ioctx_create(cluster, "absent", &pool), -ENOENT);
    EXPECT(rados_ioctx_create(cluster, arguments[1], &pool), 0);
    if (early == 0) {
        objects(pool);
    } else {
        /* After that, a child gets an error, and never waits for a thread that it lacks. */
        pid_t late = fork();
        if (late == 0) {
            EXPECT(rados_remove(pool, "a"), -ENOTCONN);
        } else {
            images(pool);
            expect_child(early);
            expect_child(late);
            long_requests(pool);
            events(pool, EVENT_TYPE_PIPE);
            events(pool, EVENT_TYPE_EVENTFD);
            held_up(pool);
            EXPECT(rados_aio_create_completion(NULL, NULL, NULL, &last), 0);
            EXPECT(rados_aio_write(pool, "last", last, "x", 1, 0), 0);
        }
    }
    rados_ioctx_destroy(pool);
    rados_shutdown(cluster);
    /* A shutdown lets the writes in flight finish. */
    EXPECT(last && (!rados_aio_is_complete(last) || rados_aio_get_return_value(last)), 0);
    return 0;
}
