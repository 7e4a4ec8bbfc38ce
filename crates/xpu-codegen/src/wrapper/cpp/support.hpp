using Sizes = std::vector<int64_t>;

// A kernel's handle, and what it takes to load it.
struct Kernel {
  LoadedKernel& loaded;
  const char* name;
};

// The stream of a run, and the folder that holds the wrapper's files.
struct Queue {
  Stream raw;
  const std::filesystem::path& folder;

  std::string file(const std::string& suffix) const {
    auto path = folder / (std::string(kStem) + "." + suffix);
    TORCH_CHECK(std::filesystem::is_regular_file(path), path, " is missing");
    return path.string();
  }
};

inline std::string constants(const Queue& queue, const std::string& header, size_t length) {
  const std::string path = queue.file("torch.constants");
  std::ifstream file(path, std::ios::binary);
  std::string contents(std::istreambuf_iterator<char>(file), {});
  TORCH_CHECK(
      contents.starts_with(header) && contents.size() == length,
      path, " does not belong to this wrapper");
  return contents;
}

// The sum of the terms, each the product of its factors.
inline int64_t size(std::initializer_list<std::initializer_list<int64_t>> terms) {
  int64_t sum = 0;
  for (const auto& factors : terms) {
    int64_t product = 1;
    for (int64_t factor : factors) {
      TORCH_CHECK_VALUE(!c10::mul_overflows(product, factor, &product), "a size overflows");
    }
    TORCH_CHECK_VALUE(!c10::add_overflows(sum, product, &sum), "a size overflows");
  }
  return sum;
}

inline int64_t quotient(int64_t numerator, int64_t divisor) {
  return numerator / divisor - (numerator % divisor < 0);
}

inline void require(int64_t size, const char* message) {
  TORCH_CHECK_VALUE(size >= 0, message);
}

inline int64_t axis(const at::Tensor& tensor, const char* name, int64_t rank, int64_t axis) {
  TORCH_CHECK_VALUE(
      tensor.dim() == rank, "input \"", name, "\" has ", tensor.dim(), " axes, not ", rank);
  return tensor.size(axis);
}

inline at::Tensor input(
    const at::Tensor& tensor, const char* name, at::ScalarType dtype, const Sizes& shape) {
  const at::Device device(kDevice);
  TORCH_CHECK_VALUE(
      tensor.device() == device && tensor.scalar_type() == dtype && tensor.sizes().equals(shape),
      "input \"", name, "\" is ", tensor.scalar_type(), tensor.sizes(), " on ", tensor.device(),
      ", not ", dtype, at::IntArrayRef(shape), " on ", device);
  at::Tensor dense = tensor.detach().contiguous();
  return reinterpret_cast<uintptr_t>(dense.data_ptr()) % 16 ? dense.clone() : dense;
}

inline at::Tensor output(at::ScalarType dtype, const Sizes& shape) {
  return at::empty(shape, at::dtype(dtype).device(at::Device(kDevice)));
}

// Bytes that can be viewed as any type.
inline at::Tensor allocate(int64_t size) {
  return output(at::kByte, {size / 8 * 8 + 8});
}

// Scratch tensors in one buffer. A row is a tensor, its bytes, and those that it rests on.
inline std::vector<at::Tensor> stack(std::initializer_list<Sizes> rows) {
  Sizes starts(rows.size(), 0), ends(rows.size(), 0);
  for (const Sizes& row : rows) {
    const int64_t tensor = row[0], size = std::max<int64_t>(row[1], 1);
    for (auto below = row.begin() + 2; below != row.end(); ++below) {
      starts[tensor] = std::max(starts[tensor], ends[*below]);
    }
    ends[tensor] = starts[tensor] + (size + 127) / 128 * 128;
  }
  const at::Tensor arena = allocate(*std::max_element(ends.begin(), ends.end()));
  std::vector<at::Tensor> tensors;
  for (size_t tensor = 0; tensor < rows.size(); ++tensor) {
    tensors.push_back(arena.narrow(0, starts[tensor], ends[tensor] - starts[tensor]));
  }
  return tensors;
}

inline at::Tensor upload(std::string& constants, int64_t start, int64_t end) {
  at::Tensor buffer = allocate(end - start);
  buffer.narrow(0, 0, end - start)
      .copy_(at::from_blob(constants.data() + start, {end - start}, at::kByte));
  return buffer;
}

inline void launch(
    const Queue& queue, const Kernel& kernel, int64_t items, int64_t items_per_group,
    uint32_t warps, const std::vector<at::Tensor>& buffers, Sizes symbols) {
  const int64_t groups = (items + items_per_group - 1) / items_per_group;
  TORCH_CHECK_VALUE(groups <= UINT32_MAX, kernel.name, " needs too many work-groups");
  const Grid grid(static_cast<uint32_t>(groups), 1, 1);
  if (!grid.is_non_zero()) {
    return;
  }
  {
    static std::mutex loading;
    const std::lock_guard<std::mutex> lock(loading);
    if (kernel.loaded == nullptr) {
      kernel.loaded = loadKernel(queue.file(std::string(kernel.name) + ".spv"), kernel.name, 0);
    }
  }
  // Every argument is read as pointer-sized. Each pointer is followed by a byte offset.
  static_assert(sizeof(Pointer) == sizeof(int64_t));
  int64_t offset = 0;
  std::vector<Pointer> pointers;
  std::vector<void*> arguments;
  pointers.reserve(buffers.size());
  for (const at::Tensor& buffer : buffers) {
    arguments.push_back(&pointers.emplace_back(reinterpret_cast<Pointer>(buffer.data_ptr())));
    arguments.push_back(&offset);
  }
  for (int64_t& symbol : symbols) {
    arguments.push_back(&symbol);
  }
  launchKernel(
      kernel.loaded, grid.grid_x, grid.grid_y, grid.grid_z, warps, 0, arguments.data(), queue.raw);
}

inline at::Tensor view(
    const at::Tensor& buffer, at::ScalarType dtype, const Sizes& sizes, const Sizes& strides,
    int64_t offset) {
  if (std::find(sizes.begin(), sizes.end(), 0) != sizes.end()) {
    return output(dtype, sizes);
  }
  const at::Tensor typed = buffer.view(dtype);
  return typed.as_strided(sizes, strides, typed.storage_offset() + offset);
}

inline void matmul(at::Tensor result, const at::Tensor& left, const at::Tensor& right) {
  at::matmul_out(result, left, right);
}

inline void conv(
    const at::Tensor& result, const at::Tensor& image, const at::Tensor& filters,
    const Sizes& stride, const Sizes& padding, const Sizes& dilation, int64_t groups) {
  if (image.numel() == 0 || filters.numel() == 0) {
    result.zero_();
    return;
  }
  const Sizes none(stride.size(), 0);
  result.copy_(at::convolution(image, filters, {}, stride, padding, dilation, false, none, groups));
}

inline void attention(
    const at::Tensor& result, const at::Tensor& query, const at::Tensor& key,
    const at::Tensor& value, std::optional<at::Tensor> mask, std::optional<double> scale,
    bool causal, bool bottom_right) {
  if (result.numel() == 0 || key.numel() == 0) {
    result.zero_();
    return;
  }
  const int64_t queries = query.size(2), keys = key.size(2);
  const int64_t lead = bottom_right ? keys - queries : 0;
  // PyTorch takes a mask or causality, not both, and its diagonal starts at the top left.
  if (causal && (mask || lead != 0)) {
    const double hidden = -std::numeric_limits<double>::infinity();
    const at::Tensor future = query.new_full({queries, keys}, hidden).triu(lead + 1);
    mask = mask ? mask->add(future) : future;
    causal = false;
  }
  const bool grouped = query.size(1) != key.size(1);
  result.copy_(
      at::scaled_dot_product_attention(query, key, value, mask, 0.0, causal, scale, grouped));
}
