/* An observer of PyTorch's ops, of the kind that its own profilers register. It runs inside each op on the op's thread,
 * where Python has no hook. It only reads: torch_layout.py finds where things lie, and ops.py decides what to mark. */

#define DEEPEST_OP 32
#define MOST_COMPARED 16
#define IS_OWNER (1ULL << 62)
#define WANTS_RESULTS (1ULL << 61)
#define UNMARKED 0xFFFFFFFF
enum { WORD_NONE, WORD_INT, WORD_BOOL, WORD_DOUBLE, WORD_LIST, WORD_TENSOR }; /* as in wire.py */

/* The fields of torch_layout.py's Layout, in order. Offsets are in bytes. */
static struct {
    uint64_t (*add_callback)(void);
    void (*remove_callback)(uint64_t);
    const char *(*name)(const void *), *(*overload_name)(const void *);
    size_t (*input_count)(const void *), (*output_count)(const void *);
    int64_t scope_count, inputs, outputs, tensor_tag, int_tag, bool_tag, double_tag, list_tag;
    int64_t rank, dtype, device, keys, dense_key, wrapper_keys, gpu_types;
} layout;

typedef struct {
    int64_t payload;
    uint32_t tag;
} IValue;

typedef struct {
    int64_t *words;
    size_t count, room, tensors;
    int has_gpu_tensor, has_failed;
    int64_t memory[MOST_COMPARED][2];
} Encoding;

#define AT(type, address, offset) (*(type const *)((const char *)(address) + (offset)))

static void put(Encoding *encoding, const int64_t *words, size_t count) {
    if (encoding->count + count > encoding->room) {
        size_t room = 2 * (encoding->count + count) + 64;
        int64_t *larger = realloc(encoding->words, room * sizeof *words);
        if (!larger) return (void)(encoding->has_failed = 1);
        encoding->words = larger, encoding->room = room;
    }
    memcpy(encoding->words + encoding->count, words, count * sizeof *words);
    encoding->count += count;
}
#define PUT(encoding, ...) put(encoding, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

/* After its rank a tensor has five sizes and five strides, or a pointer to more, and then its offset in its storage. */
static void put_tensor(Encoding *encoding, const void *tensor) {
    int64_t keys = AT(int64_t, tensor, layout.keys), device = AT(int8_t, tensor, layout.device);
    /* An undefined tensor is the one without a device. */
    if (!AT(uint8_t, tensor, layout.device + 2)) return PUT(encoding, WORD_NONE);
    const int64_t *fields = &AT(int64_t, tensor, layout.rank);
    int64_t is_dense = (keys & layout.dense_key) != 0, rank = is_dense ? fields[0] : 0;
    int64_t memory[] = {AT(int64_t, tensor, 16), fields[11]}, is_on_gpu = layout.gpu_types >> (device & 63) & 1;
    size_t own = encoding->tensors++, same = own < MOST_COMPARED ? 0 : own;
    if (own < MOST_COMPARED) memcpy(encoding->memory[own], memory, sizeof memory);
    while (same < own && memcmp(encoding->memory[same], memory, sizeof memory)) same++;
    /* The ops of a subclass, or of one of vmap's batches, come again on the plain tensors inside it. */
    if (keys & layout.wrapper_keys) encoding->has_failed = 1;
    encoding->has_gpu_tensor |= is_on_gpu;
    const int64_t *sizes = rank > 5 ? (const int64_t *)fields[1] : fields + 1;
    PUT(encoding, WORD_TENSOR, AT(uint16_t, tensor, layout.dtype), is_on_gpu, is_dense, same, rank);
    put(encoding, sizes, rank);
    put(encoding, sizes + (rank > 5 ? rank : 5), rank);
}

static void put_values(Encoding *encoding, const IValue *value, const IValue *end) {
    for (; value < end; value++) {
        const void *object = (const void *)value->payload;
        if (value->tag == layout.tensor_tag) put_tensor(encoding, object);
        else if (value->tag == layout.int_tag) PUT(encoding, WORD_INT, value->payload);
        else if (value->tag == layout.bool_tag) PUT(encoding, WORD_BOOL, (value->payload & 0xFF) != 0);
        else if (value->tag == layout.double_tag) PUT(encoding, WORD_DOUBLE, ((uint64_t)value->payload << 1) != 0);
        else if (value->tag != layout.list_tag) PUT(encoding, WORD_NONE);
        else {
            const IValue *first = AT(IValue *, object, 16), *past = AT(IValue *, object, 24);
            PUT(encoding, WORD_LIST, past - first);
            put_values(encoding, first, past);
        }
    }
}

/* An op that is called with boxed arguments has its own at the end of a longer stack. */
static void put_last(Encoding *encoding, const IValue *first, size_t size, size_t count) {
    put_values(encoding, first + size - (count < size ? count : size), first + size);
}

/* ---- Calling Python ---- */

static struct {
    void *(*GILState_GetThisThreadState)(void), *(*Object_CallFunction)(void *, const char *, ...);
    void *(*Bytes_FromStringAndSize)(const void *, ssize_t);
    int (*GILState_Ensure)(void), (*_AddPendingCall)(int (*)(void *), void *);
    void (*GILState_Release)(int), (*_DecRef)(void *);
    void (*Err_Fetch)(void **, void **, void **), (*Err_Restore)(void *, void *, void *);
    unsigned long long (*Long_AsUnsignedLongLongMask)(void *);
    unsigned long (*Thread_get_thread_ident)(void);
    int (*ThreadState_SetAsyncExc)(unsigned long, void *);
    void **Exc_RecursionError;
} py;
static void *on_op, *set_eval_frame, *py_none, *held_error[3];
static _Atomic int64_t gil_wait, call_count;
static _Atomic uint64_t observer;
static __thread int is_in_python;

static int raise_held_error(void *unused) {
    (void)unused;
    void *error[] = {held_error[0], held_error[1], held_error[2]};
    held_error[0] = NULL;
    py.Err_Restore(error[0], error[1], error[2]);
    return -1;
}

/* Has this thread raise what a signal handler or another thread raised in `on_op`, as soon as it runs Python again.
 * Running out of stack there is our own error. Takes the references. */
static void pass_error_on(void *error[3]) {
    if (error[0] && error[0] != *py.Exc_RecursionError) {
        if (syscall(SYS_gettid) != getpid()) py.ThreadState_SetAsyncExc(py.Thread_get_thread_ident(), error[0]);
        else if (!held_error[0] && !py._AddPendingCall(raise_held_error, NULL))
            return (void)memcpy(held_error, error, sizeof held_error);
    }
    for (int i = 0; i < 3; i++) py._DecRef(error[i]);
}

/* Calls `on_op` out of Dynamo's sight. */
static uint64_t call_python(const char *name, const char *overload, const void *data, size_t size, uint64_t state) {
    int64_t asked = now();
    int gil = py.GILState_Ensure();
    gil_wait += now() - asked;
    void *earlier[3], *error[3];
    is_in_python = 1;
    py.Err_Fetch(&earlier[0], &earlier[1], &earlier[2]);
    void *dynamo = py.Object_CallFunction(set_eval_frame, "(O)", py_none);
    void *result = dynamo ? py.Object_CallFunction(on_op, "yyNK", name, overload,
                                                   py.Bytes_FromStringAndSize(data, size), (unsigned long long)state)
                          : NULL;
    state = result ? py.Long_AsUnsignedLongLongMask(result) : 0;
    py.Err_Fetch(&error[0], &error[1], &error[2]);
    py._DecRef(result);
    if (dynamo) py._DecRef(py.Object_CallFunction(set_eval_frame, "(N)", dynamo));
    pass_error_on(error);
    py.Err_Restore(earlier[0], earlier[1], earlier[2]);
    is_in_python = 0;
    py.GILState_Release(gil);
    return state;
}

/* ---- The observer ---- */

/* `state` is what Python returned: the op's id in its low half, and flags. `mark` is the op's or an outer one's. */
typedef struct {
    uint64_t state, mark;
    const char *owner;
} OpenOp;
static __thread OpenOp open_ops[DEEPEST_OP + 1];
static __thread int op_depth;

/* What an op calls is its own work, except for casts and copies of its arguments, and for the call of itself that
 * autocast then makes. */
static int is_part_of(const char *owner, const char *name) {
    static const char *const APART[] = {"aten::to", "aten::contiguous", "aten::clone"};
    for (size_t i = 0; i < sizeof APART / sizeof *APART; i++)
        if (!strcmp(name, APART[i])) return 0;
    return strcmp(name, owner);
}

static void op_begins(const void *call) {
    __atomic_fetch_add(&call_count, 1, __ATOMIC_RELAXED);
    if (++op_depth > DEEPEST_OP) return;
    OpenOp *op = open_ops + op_depth;
    *op = op[-1];
    op->state &= ~WANTS_RESULTS;
    const char *name = layout.name(call);
    if (!observer || is_in_python || !py.GILState_GetThisThreadState()) return;
    if (!layout.inputs) return (void)(op->state = call_python(name, "", &call, sizeof call, 0));
    if (op->owner ? is_part_of(op->owner, name) : !strcmp(name, "PythonDispatchMode") || !strcmp(name, "PythonSubclass"))
        return;
    Encoding encoding = {0};
    put_last(&encoding, AT(IValue *, call, layout.inputs), AT(size_t, call, layout.inputs + 8), layout.input_count(call));
    if (encoding.has_failed) op->owner = NULL;
    else if (encoding.has_gpu_tensor || (!encoding.tensors && strncmp(name, "aten::", 6))) {
        op->state = call_python(name, layout.overload_name(call), encoding.words, 8 * encoding.count, op->state);
        op->owner = op->state & IS_OWNER ? name : NULL;
        if ((uint32_t)op->state) op->mark = (uint32_t)op->state == UNMARKED ? 0 : numbered_op(op->state);
        if (op->mark != op[-1].mark) set_outer_op(op->mark);
        op->state = op->state >> 32 << 32;
    }
    free(encoding.words);
}

static void op_ends(const void *call, void *context) {
    (void)context;
    if (!op_depth || op_depth-- > DEEPEST_OP) return;
    OpenOp op = open_ops[op_depth + 1];
    if (op.mark != open_ops[op_depth].mark) set_outer_op(open_ops[op_depth].mark);
    if (!(op.state & WANTS_RESULTS)) return;
    if (!layout.inputs) return (void)call_python(NULL, NULL, &call, sizeof call, 0);
    Encoding encoding = {0};
    const IValue *first = AT(IValue *, call, layout.outputs), *past = AT(IValue *, call, layout.outputs + 8);
    if (first != past) put_last(&encoding, first, past - first, layout.output_count(call));
    call_python(NULL, NULL, encoding.words, encoding.has_failed ? 0 : 8 * encoding.count, (uint32_t)open_ops[op_depth].mark);
    free(encoding.words);
}

/* C++ returns a unique_ptr through a hidden pointer, which C cannot name in the same way on both processors. */
#if defined(__x86_64__)
static void **begin_callback(void **context, const void *call) { return op_begins(call), *context = NULL, context; }
#elif defined(__aarch64__)
__attribute__((used)) static void begin_from_assembly(const void *call) { op_begins(call); }
void begin_callback(void) __attribute__((visibility("hidden")));
__asm__(".pushsection .text\n.balign 4\nbegin_callback: hint 34\nstr xzr, [x8]\nb begin_from_assembly\n.popsection");
#else
#define begin_callback NULL
#endif

/* Takes a Layout. While its `inputs` is 0, Python is given the address of each call to look at. Needs the GIL. */
EXPORT int mage_prepare_observer(const void *fields, void *callback, void *eval_frame_setter, void *none) {
    memcpy(&layout, fields, sizeof layout);
    on_op = callback, set_eval_frame = eval_frame_setter, py_none = none;
#define FROM_PYTHON(name) (py.name = dlsym(RTLD_DEFAULT, "Py" #name))
    void *begin = begin_callback;
    return begin && FROM_PYTHON(GILState_GetThisThreadState) && FROM_PYTHON(Object_CallFunction) &&
           FROM_PYTHON(Bytes_FromStringAndSize) && FROM_PYTHON(GILState_Ensure) && FROM_PYTHON(_AddPendingCall) &&
           FROM_PYTHON(GILState_Release) && FROM_PYTHON(_DecRef) && FROM_PYTHON(Err_Fetch) &&
           FROM_PYTHON(Err_Restore) && FROM_PYTHON(Long_AsUnsignedLongLongMask) && FROM_PYTHON(Exc_RecursionError) &&
           FROM_PYTHON(Thread_get_thread_ident) && FROM_PYTHON(ThreadState_SetAsyncExc);
}

/* Adds or removes the observer, for all threads. Needs the GIL, so that no fork comes in the middle. */
EXPORT void mage_observe(int on) {
    /* at::RecordFunctionCallback: a flag for each scope, then whether it needs inputs, outputs and ids. Autograd's
     * scope is left out: holding a node's inputs would make it copy gradients that it could take over. */
    typedef struct {
        void *begin, *end;
        double probability;
        uint8_t flags[16];
    } Callback;
    Callback callback = {begin_callback, op_ends, 1.0, {1}};
    callback.flags[layout.scope_count] = callback.flags[layout.scope_count + 1] = 1;
    if (on && !observer) observer = ((uint64_t(*)(Callback))(void *)layout.add_callback)(callback);
    else if (!on && observer) layout.remove_callback(observer), observer = 0;
}

/* The microseconds that ops have waited for the GIL since the last call. */
EXPORT int mage_take_gil_wait(void) { return __atomic_exchange_n(&gil_wait, 0, __ATOMIC_RELAXED) / 1000; }

/* How many ops have begun since the last call, on any device and at any depth. */
EXPORT int mage_take_call_count(void) { return __atomic_exchange_n(&call_count, 0, __ATOMIC_RELAXED); }
